// Sends a stream over the link through libsono-link, the producer library that scanners use.
#pragma once

#include "core/link/receive_queue.hpp"
#include "core/link/sono-link.h"

namespace sono::link {

class Sender final : public Consumer {
 public:
  struct Settings {
    std::string uri = "shm://scanner";
    Overflow overflow = Overflow::block;
    double timeout = 5;  // seconds to retry connecting to a receiver
    std::string key_file;
  };

  Sender(Settings settings, Reporter& reporter);

  void set_stream(const Stream& stream) override;
  bool consume(const void* data, const BufferTiming& timing) override;
  void finish(StreamEnd end) override;
  void interrupt(bool is_interrupted) override { is_interrupted_ = is_interrupted; }

 private:
  struct LinkDeleter {
    void operator()(SonoLink* link) const {
      sono_link_abort(link, nullptr, 0);  // only finish() ends the stream
      sono_link_close(link, 0);
    }
  };

  void open();
  int wait_for_slot();
  int send(const void* data, const SonoLinkStamp& stamp);
  void handle_error(int code);
  int get_timeout_ms() const { return static_cast<int>(settings_.timeout * 1000); }

  Settings settings_;
  Reporter& reporter_;
  std::string key_;
  std::unique_ptr<SonoLink, LinkDeleter> link_;
  std::string description_;
  size_t buffer_bytes_ = 0;
  int64_t next_sequence_ = 0;       // assigned to a buffer that has no sequence number
  bool may_wait_ = true;            // the next buffer may wait for a receiver, regardless of `overflow`
  int warned_code_ = SONO_LINK_OK;  // the last result code warned about; suppresses repeated warnings
  std::atomic<bool> is_interrupted_ = false;
};

}  // namespace sono::link
