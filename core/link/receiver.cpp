#include "core/link/receiver.hpp"

#include <poll.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <ranges>

#include "core/io/sono/record.hpp"
#include "core/link/key.hpp"
#include "core/link/wire.h"

namespace sono::link {
namespace {

constexpr int64_t kNoDeadline = INT64_MAX, kMillisecond = 1'000'000;
constexpr size_t kMaxBufferBytes = size_t{64} << 30;

struct Disconnected {};  // thrown when the peer disconnects or the receiver stops

int get_default_slot_count(size_t buffer_bytes) {
  constexpr size_t kRingBytes = size_t{1} << 30, kMinSlotCount = 4, kMaxSlotCount = 32;
  return static_cast<int>(std::clamp(kRingBytes / buffer_bytes, kMinSlotCount, kMaxSlotCount));
}

// Returns false if the socket's send buffer is full, which means that the peer does not read replies.
bool send_reply(int socket, uint32_t type, int64_t value, int64_t detail, std::string text = {},
                int descriptor = -1) {
  SonoReply reply{{'S', 'L', 'N', 'K'}, type, value, detail};
  std::array<iovec, 2> io_vectors{{{&reply, sizeof reply}, {text.data(), text.size()}}};
  msghdr message{.msg_iov = io_vectors.data(), .msg_iovlen = io_vectors.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof descriptor)> control{};
  if (descriptor >= 0) {
    message.msg_control = control.data();
    message.msg_controllen = control.size();
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    *header = {.cmsg_len = CMSG_LEN(sizeof descriptor), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    std::memcpy(CMSG_DATA(header), &descriptor, sizeof descriptor);
  }
  // A closed connection is not an error here: the producer's committed buffers must still be read.
  const ssize_t sent_bytes = sendmsg(socket, &message, MSG_NOSIGNAL);
  return sent_bytes < 0 ? errno != EAGAIN : static_cast<size_t>(sent_bytes) == sizeof reply + text.size();
}

}  // namespace

// Serves one connection. A protocol violation throws Error, whose text is sent to the peer as the refusal.
class Receiver::Session {
 public:
  Session(Receiver& receiver, const UniqueFd& peer)
      : receiver_(receiver),
        settings_(receiver.settings_),
        delegate_(receiver.delegate_),
        queue_(receiver.queue_),
        producer_(receiver.producer_),
        peer_(peer.get()),
        is_local_(receiver.acceptor_.get_listener().is_local()),
        timeout_(static_cast<int64_t>(settings_.timeout * 1e9)),
        description_deadline_(sono_get_time() + timeout_) {}

  void run() {
    if (is_local_ && !sono_is_same_user(peer_)) fail(Fault::read, "it runs as another user; use tcp://");
    if (receiver_.has_ended_)
      fail(Fault::read, "the stream has ended; set keep-listening=true to take another");
    try {
      while (receive_record()) continue;
    } catch (const Disconnected&) {
      if (!is_registered_ || receiver_.is_stopping_) return;
      const std::string reason = "the producer disconnected without ending its stream";
      queue_.set_interruption({{reason, sono_get_time()}});
      delegate_.warn(reason + "; waiting for it to reconnect");
    } catch (const Error& error) {
      if (is_registered_)
        queue_.set_interruption({{concat("the producer was refused: ", error.what()), sono_get_time()}});
      throw;
    }
  }

 private:
  // ---- Waiting ----

  // Waits for `events` on the peer's socket, a freed slot or `deadline`. Refuses other producers meanwhile.
  void poll_events(short events, int64_t deadline) {
    // A new connection stays in the backlog if this peer has no stream yet or has hung up.
    const bool is_busy = ring_ && !is_hung_up_;
    const auto event_mask = static_cast<short>(events | (is_hung_up_ ? 0 : POLLRDHUP));
    std::array<pollfd, 3> poll_fds{{{event_mask ? peer_ : -1, event_mask},
                                    {receiver_.wakeup_->get(), POLLIN},
                                    {is_busy ? receiver_.acceptor_.get_poll_descriptor() : -1, POLLIN}}};
    const int64_t timeout_ms = std::clamp<int64_t>((deadline - sono_get_time()) / kMillisecond + 1, 0, 1000);
    poll(poll_fds.data(), poll_fds.size(), static_cast<int>(timeout_ms));
    if (poll_fds[1].revents) receiver_.wakeup_->clear();
    if (receiver_.is_stopping_) throw Disconnected{};
    is_hung_up_ = is_hung_up_ || (poll_fds[0].revents & ~POLLIN);
    if (poll_fds[2].revents && !poll_fds[0].revents)
      if (const UniqueFd other_peer = receiver_.acceptor_.accept())
        receiver_.reject_peer(other_peer,
                              "another producer is connected; close that one, or use another uri");
    reclaim_slots();
  }

  // If `may_idle`, there is no timeout before the first byte.
  void read(void* destination, size_t bytes, bool may_idle = false) {
    int64_t deadline = may_idle ? kNoDeadline : sono_get_time() + timeout_;
    for (size_t read_bytes = 0; read_bytes < bytes;) {
      if (receiver_.is_stopping_) throw Disconnected{};
      const ssize_t byte_count =
          recv(peer_, static_cast<char*>(destination) + read_bytes, bytes - read_bytes, 0);
      if (byte_count > 0) {
        read_bytes += byte_count;
        deadline = sono_get_time() + timeout_;
        continue;
      }
      if (byte_count == 0 || (errno != EAGAIN && errno != EINTR)) throw Disconnected{};
      if (!ring_) deadline = description_deadline_;
      if (sono_get_time() >= deadline)
        fail(Fault::read, "it stalled for ", settings_.timeout, " s ",
             ring_ ? "within a record" : "before describing its stream", "; send each record in one go");
      poll_events(POLLIN, deadline);
    }
  }

  void write_reply(uint32_t type, int64_t value = 0, int64_t detail = 0, int descriptor = -1) const {
    if (has_greeting_ && !send_reply(peer_, type, value, detail, {}, descriptor))
      fail(Fault::write, "it does not read its replies; read them, or send no greeting");
  }

  void reclaim_slots() {
    if (!ring_) return;
    for (const auto [slot, sequence] : ring_->take_freed_slots()) {
      free_slots_.push_back(slot);
      write_reply(SONO_REPLY_FREE, slot, sequence);
    }
  }

  // ---- Records ----

  bool receive_record() {
    SonoRecord record;
    read(&record, sizeof record, true);
    const std::string_view magic(record.magic, sizeof record.magic);
    if (magic == SONO_LINK_MAGIC) {
      handle_greeting(std::bit_cast<SonoGreeting>(record));
      return true;
    }
    if (magic == SONO_KEY_MAGIC) {
      if (std::exchange(has_sent_key_, true))
        fail(Fault::format, "it sent more than one key; send it once, first");
      read_text(record);  // no key is required, or the acceptor would have consumed it
      return true;
    }
    if (magic == SONO_ABORT_MAGIC) {
      handle_abort(read_text(record));
      return false;
    }
    if (const char* error = sono_record_validate(&record))
      fail(Fault::format, "it sent a record that ", error, "; see docs/reference/sono-format.md");
    if (is_local_ && !has_greeting_)
      fail(Fault::format, "it sent no greeting; use the producer library, or tcp://");
    if (record.type == SONO_RECORD_DESCRIPTION) handle_description(record);
    if (record.type == SONO_RECORD_BUFFER) handle_buffer(record);
    if (record.type == SONO_RECORD_END) handle_end(record);
    return record.type != SONO_RECORD_END;
  }

  std::string read_text(const SonoRecord& header) {
    const size_t text_bytes = std::bit_cast<SonoTextHeader>(header).text_bytes;
    if (text_bytes > SONO_MAX_TEXT_BYTES)
      fail(Fault::format, "it sent a key or abort reason of ", text_bytes, " bytes; the limit is ",
           int{SONO_MAX_TEXT_BYTES});
    std::string text(text_bytes, 0);
    read(text.data(), text.size());
    return text;
  }

  void handle_greeting(const SonoGreeting& greeting) {
    if (greeting.version != SONO_LINK_VERSION || greeting.first_unacked >= INT64_C(1) << 62)
      fail(Fault::format, "it speaks another version of the link; use one version of gst-sono at both ends");
    if (!ring_ && sono_get_time() >= description_deadline_)
      fail(Fault::read, "it only greets; describe the stream");
    has_greeting_ = true;
    identity_ = greeting.producer;
    first_unacked_ = greeting.first_unacked;
  }

  bool is_returning_producer() const { return identity_ && identity_ == producer_.identity; }

  // Called after the peer has sent a valid record.
  void register_peer() {
    if (!std::exchange(is_registered_, true)) {
      if (!is_returning_producer()) producer_ = {identity_, queue_.register_producer()};
      queue_.set_interruption(std::nullopt);
    }
    if (producer_.next_sequence < 0) producer_.next_sequence = first_unacked_;
  }

  static void check_payload(const SonoRecord& record, const void* payload) {
    if (!sono_payload_is_valid(&record, payload))
      fail(Fault::format, "it sent a record that fails its checksum; check the network");
  }

  void handle_description(const SonoRecord& record) {
    constexpr size_t kChunkBytes = 1 << 16;  // allocate only as data arrives; record.bytes is untrusted
    std::string text;
    while (text.size() < record.bytes) {
      const size_t offset = text.size();
      text.resize(std::min<size_t>(record.bytes, offset + kChunkBytes));
      read(text.data() + offset, text.size() - offset);
    }
    check_payload(record, text.data());
    Stream stream = stream_from_json(text);
    if (stream.bytes() > kMaxBufferBytes)
      fail(Fault::memory, "a buffer would have ", format_bytes(stream.bytes()),
           ", and the link takes at most 64 GiB; send fewer frames at a time");
    delegate_.check_stream(stream);
    register_peer();
    if (!has_greeting_ && ring_ && ring_->get_stream() == stream) return;

    // Drain the previous ring's buffers first, to bound the number of allocated rings.
    while (queue_.has_buffers()) poll_events(0, sono_get_time() + 2 * kMillisecond);
    reclaim_slots();
    ring_.reset();
    const int slot_count = settings_.slots ? settings_.slots : get_default_slot_count(stream.bytes());
    ring_ = std::make_shared<Ring>(std::move(stream), slot_count, receiver_.wakeup_);
    free_slots_.assign_range(std::views::iota(0, slot_count));
    queue_.push({.ring = ring_});
    write_reply(SONO_REPLY_ACCEPTED, slot_count, static_cast<int64_t>(ring_->get_buffer_bytes()),
                is_local_ ? ring_->get_descriptor() : -1);
  }

  // Sets the expected sequence number to `sequence`, and reports any skipped numbers as lost.
  void skip_to(int64_t sequence) {
    const int64_t expected_sequence = std::exchange(producer_.next_sequence, sequence);
    if (expected_sequence >= 0 && sequence > expected_sequence)
      queue_.record_loss(expected_sequence, sequence - expected_sequence,
                         "the producer skipped it, or could not send it in time");
    if (sequence < expected_sequence) queue_.mark_discontinuity();
  }

  void handle_buffer(const SonoRecord& record) {
    if (!ring_) fail(Fault::format, "it sent a buffer first; send the description before it");
    register_peer();
    const int64_t sequence =
        record.sequence < 0 ? std::max<int64_t>(producer_.next_sequence, 0) : record.sequence;
    skip_to(sequence);
    ++producer_.next_sequence;
    try {
      store_payload(record);
    } catch (...) {
      queue_.record_loss(sequence, 1, "it did not arrive whole");
      throw;
    }
    const int slot = free_slots_.front();
    free_slots_.pop_front();
    BufferTiming timing = get_timing(record);
    timing.sequence = sequence;
    queue_.push(
        {ring_, ring_->lease_slot(slot, sequence), timing, sono_get_time(), producer_.id, was_blocked_});
    if (!is_local_) write_reply(SONO_REPLY_STORED);
    reclaim_slots();
    was_blocked_ = free_slots_.empty() && settings_.overflow == Overflow::block;
    if (free_slots_.empty()) handle_overflow();
  }

  // On return, the validated payload is in slot free_slots_.front().
  void store_payload(const SonoRecord& record) {
    if (record.bytes != ring_->get_buffer_bytes())
      fail(Fault::format, "it sent a buffer of ", record.bytes, " bytes, but described ",
           ring_->get_buffer_bytes(), "; make them agree");
    if (free_slots_.empty() && is_local_) fail(Fault::format, "it committed a slot that was not free");
    while (free_slots_.empty()) poll_events(0, kNoDeadline);
    if (!is_local_) read(ring_->get_slot(free_slots_.front()), record.bytes);
    check_payload(record, ring_->get_slot(free_slots_.front()));
  }

  // Applies settings_.overflow when no slot is free.
  void handle_overflow() {
    if (settings_.overflow == Overflow::drop) {
      queue_.drop_oldest();
      reclaim_slots();
    } else if (settings_.overflow == Overflow::error) {
      const Error error(Fault::read, concat("the ring overflowed: all ", ring_->get_slot_count(),
                                            " slots are full; speed the pipeline up, set more slots, or set "
                                            "overflow to block or drop"));
      receiver_.has_ended_ = true;
      delegate_.handle_error(error);
      throw Error(error);
    }
  }

  void handle_end(const SonoRecord& record) {
    if (!ring_ && !has_greeting_) fail(Fault::format, "it ended a stream that it never described");
    register_peer();
    if (record.sequence >= 0) skip_to(record.sequence);
    write_reply(SONO_REPLY_ENDED);
    if (settings_.keep_listening) return;
    receiver_.has_ended_ = true;
    queue_.push({});
  }

  // An abort from a peer that is not this stream's producer causes only a warning.
  void handle_abort(std::string reason) {
    std::ranges::replace_if(reason, [](unsigned char byte) { return byte < ' ' || byte > '~'; }, '?');
    const std::string message = "the producer failed: " + reason;
    if (!is_registered_ && !is_returning_producer()) {
      delegate_.warn(message + "; it had not joined the stream");
    } else if (settings_.keep_listening) {
      queue_.set_interruption({{message, sono_get_time()}});
      delegate_.warn(message + "; waiting for another");
    } else {
      receiver_.has_ended_ = true;
      queue_.set_interruption({{message, sono_get_time()}});
      queue_.push({.failure = message});
    }
    write_reply(SONO_REPLY_ENDED);
  }

  Receiver& receiver_;
  const Settings& settings_;
  Delegate& delegate_;
  ReceiveQueue& queue_;
  Producer& producer_;
  int peer_;
  bool is_local_;
  int64_t timeout_, description_deadline_;
  std::optional<uint64_t> identity_;
  int64_t first_unacked_ = -1;
  bool has_greeting_ = false, is_registered_ = false, is_hung_up_ = false, was_blocked_ = false;
  bool has_sent_key_ = false;
  std::shared_ptr<Ring> ring_;
  std::deque<int> free_slots_;  // in the order that the producer fills them
};

Receiver::Receiver(Settings settings, Delegate& delegate)
    : settings_(std::move(settings)),
      delegate_(delegate),
      acceptor_(settings_.uri, load_key(settings_.key_file), settings_.timeout,
                std::bind_front(&Receiver::reject_peer, this)),
      queue_(delegate) {
  if (settings_.slots == 1) fail(Fault::settings, "slots=1 leaves no slot for the producer; use 2 or more");
  thread_ = std::thread([this] { run(); });
}

Receiver::~Receiver() {
  is_stopping_ = true;
  wakeup_->notify();
  thread_.join();
}

void Receiver::reopen() {
  queue_.set_interruption(std::nullopt);
  has_ended_ = false;
}

void Receiver::run() {
  constexpr int kExpiryIntervalMs = 50;
  while (!is_stopping_) {
    std::array<pollfd, 2> poll_fds{{{acceptor_.get_poll_descriptor(), POLLIN}, {wakeup_->get(), POLLIN}}};
    poll(poll_fds.data(), poll_fds.size(), acceptor_.has_pending_peers() ? kExpiryIntervalMs : -1);
    wakeup_->clear();
    const UniqueFd peer = acceptor_.accept();
    if (!peer) continue;
    try {
      Session(*this, peer).run();
    } catch (const std::exception& error) {
      reject_peer(peer, error.what());
    }
  }
}

void Receiver::reject_peer(const UniqueFd& peer, const std::string& reason) {
  const std::string text = reason.substr(0, SONO_MAX_REFUSAL_BYTES);
  queue_.record_refusal(text);
  send_reply(peer.get(), SONO_REPLY_REFUSED, std::ssize(text), 0, text);
}

}  // namespace sono::link
