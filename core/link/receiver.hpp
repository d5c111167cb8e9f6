// The receiving end of the link. Its thread serves one producer at a time and fills a ReceiveQueue.
#pragma once

#include <thread>

#include "core/base/error.hpp"
#include "core/link/acceptor.hpp"
#include "core/link/receive_queue.hpp"

namespace sono::link {

class Receiver {
 public:
  struct Settings {
    std::string uri = "shm://scanner";
    Overflow overflow = Overflow::block;
    bool keep_listening = false;
    int slots = 0;                 // 0: derived from the buffer size
    double timeout = 3;            // seconds that a peer may stall before its description, or within a record
    double reconnect_timeout = 0;  // seconds to wait for a producer after one disconnects; 0: unlimited
    std::string key_file;
  };

  // Called on the receiver's thread.
  class Delegate : public Reporter {
   public:
    virtual void check_stream(const Stream& stream) = 0;  // throws to refuse the producer
    virtual void handle_error(const Error& error) = 0;
  };

  Receiver(Settings settings, Delegate& delegate);
  ~Receiver();

  ReceiveQueue& get_queue() { return queue_; }
  int get_port() const { return acceptor_.get_listener().get_port(); }
  // Accepts producers again; they are refused from the end of the stream until this call.
  void reopen();

 private:
  class Session;

  // Persists across connections, because a producer may reconnect.
  struct Producer {
    std::optional<uint64_t> identity;
    int64_t id = 0;
    int64_t next_sequence = -1;  // expected sequence number; -1 if unknown
  };

  void run();
  void reject_peer(const UniqueFd& peer, const std::string& reason);

  Settings settings_;
  Delegate& delegate_;
  Acceptor acceptor_;
  std::shared_ptr<const EventFd> wakeup_ = std::make_shared<EventFd>();
  ReceiveQueue queue_;
  Producer producer_;
  std::atomic<bool> is_stopping_ = false, has_ended_ = false;
  std::thread thread_;
};

}  // namespace sono::link
