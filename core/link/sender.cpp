#include "core/link/sender.hpp"

#include "core/base/error.hpp"
#include "core/base/parallel.hpp"
#include "core/io/sono/record.hpp"
#include "core/link/key.hpp"

namespace sono::link {
namespace {

constexpr int kTransferTimeoutMs = 60'000, kEndTimeoutMs = 5000, kAbortTimeoutMs = 1000, kMinTimeoutMs = 100;

}  // namespace

Sender::Sender(Settings settings, Reporter& reporter)
    : settings_(std::move(settings)), reporter_(reporter), key_(load_key(settings_.key_file)) {
  open();
}

void Sender::open() {
  SonoLink* link = nullptr;
  int code = sono_link_open(&link, settings_.uri.c_str(), nullptr, 0);
  link_.reset(link);
  if (code == SONO_LINK_OK) code = sono_link_set_key(link, key_.c_str());
  if (code != SONO_LINK_OK) fail(Fault::settings, sono_link_message(link));
  const auto is_cancelled = [](void* self) -> int { return static_cast<Sender*>(self)->is_interrupted_; };
  sono_link_set_cancel(link, is_cancelled, this);
}

void Sender::set_stream(const Stream& stream) {
  description_ = to_json(stream);
  buffer_bytes_ = stream.bytes();
  // Unless buffers are being dropped, allow the receiver time to allocate a ring for the new description.
  may_wait_ |= warned_code_ == SONO_LINK_OK;
  if (link_ && sono_link_describe(link_.get(), description_.c_str(), 0) == SONO_LINK_REFUSED)
    handle_error(SONO_LINK_REFUSED);
}

int Sender::wait_for_slot() {
  const bool is_blocking = settings_.overflow == Overflow::block;
  for (bool was_connected = false;;) {
    const int timeout_ms = was_connected ? std::max(get_timeout_ms(), kMinTimeoutMs) : get_timeout_ms();
    const int code = sono_link_wait(link_.get(), is_blocking || may_wait_ ? timeout_ms : 0);
    if (code != SONO_LINK_OK && is_interrupted_) throw InterruptedException{};
    // If the receiver disconnects during a wait, retry so that it has the full timeout to restart.
    const bool should_retry = code == SONO_LINK_TIMEOUT || (code == SONO_LINK_ABSENT && was_connected);
    if (!is_blocking || !should_retry) return code;
    was_connected = code == SONO_LINK_TIMEOUT;
  }
}

int Sender::send(const void* data, const SonoLinkStamp& stamp) {
  if (!settings_.uri.starts_with("shm:"))
    return sono_link_push(link_.get(), data, buffer_bytes_, &stamp, kTransferTimeoutMs);
  void* slot = nullptr;
  if (const int code = sono_link_acquire(link_.get(), &slot, buffer_bytes_, 0)) return code;
  parallel_copy(slot, data, buffer_bytes_);
  return sono_link_commit(link_.get(), &stamp, kTransferTimeoutMs);
}

bool Sender::consume(const void* data, const BufferTiming& timing) {
  if (!link_) {
    open();
    sono_link_describe(link_.get(), description_.c_str(), 0);
  }
  const SonoLinkStamp stamp{timing.sequence < 0 ? next_sequence_ : timing.sequence, timing.scanner_time,
                            timing.time, timing.duration, timing.is_discontinuous};
  sono_link_set_flags(link_.get(), make_buffer_record(timing, buffer_bytes_).flags & SONO_LINK_ALL_FLAGS);
  int code = wait_for_slot();
  if (code != SONO_LINK_OK) {
    handle_error(code);
    code = sono_link_push(link_.get(), data, buffer_bytes_, &stamp, 0);  // a failure is counted as a loss
  } else if ((code = send(data, stamp)) != SONO_LINK_OK) {
    if (is_interrupted_) throw InterruptedException{};
    if (settings_.overflow != Overflow::drop) {  // the receiver disconnected and may restart
      may_wait_ = true;
      if ((code = wait_for_slot()) == SONO_LINK_OK) code = send(data, stamp);
    }
    if (code != SONO_LINK_OK) handle_error(code);
  }
  next_sequence_ = stamp.sequence + 1;
  may_wait_ = false;
  if (code == SONO_LINK_OK && warned_code_ != SONO_LINK_TIMEOUT) warned_code_ = SONO_LINK_OK;
  if (code != SONO_LINK_OK)
    reporter_.report("sonoscannersink-loss", {{"first", stamp.sequence}, {"count", int64_t{1}}});
  return code == SONO_LINK_OK;
}

void Sender::handle_error(int code) {
  const std::string message =
      concat("cannot send to ", settings_.uri, ": ",
             code == SONO_LINK_TIMEOUT ? "the receiver's ring is full; speed it up, or set overflow=block"
                                       : sono_link_message(link_.get()));
  if (settings_.overflow != Overflow::drop) fail(Fault::write, message);
  // a reconnection is in progress
  if (code == SONO_LINK_TIMEOUT && warned_code_ == SONO_LINK_REFUSED) return;
  if (std::exchange(warned_code_, code) != code) reporter_.warn("dropping buffers: " + message);
}

void Sender::finish(StreamEnd end) {
  if (!link_) return;
  const auto link = std::move(link_);
  sono_link_set_cancel(link.get(), nullptr, nullptr);  // ending the stream cannot be resumed
  if (end == StreamEnd::aborted) {
    sono_link_abort(link.get(), "its pipeline failed or was stopped before the end of the stream",
                    kAbortTimeoutMs);
    return;
  }
  const int code = sono_link_end(link.get(), kEndTimeoutMs);
  const SonoLinkCounts counts = sono_link_counts(link.get());
  if (settings_.overflow == Overflow::drop) return;
  if (counts.lost == 0 && code != SONO_LINK_OK)
    reporter_.warn(concat(settings_.uri, " did not acknowledge EOS: ", sono_link_message(link.get())));
  if (counts.lost == 0) return;
  const std::string message =
      concat(settings_.uri, " did not acknowledge ", counts.lost, " of ", counts.sent, " buffers");
  if (code != SONO_LINK_OK) fail(Fault::write, message, ": ", sono_link_message(link.get()));
  reporter_.warn(message + ": they were lost upstream, or a receiver disconnected");
}

}  // namespace sono::link
