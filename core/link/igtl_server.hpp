// Serves maps as OpenIGTLink IMAGE messages. A slow client skips images and never blocks the stream.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "core/io/consumer.hpp"
#include "core/link/socket.hpp"

namespace sono::link {

class IgtlServer final : public Consumer {
 public:
  struct Settings {
    std::string host = "127.0.0.1";
    int port = 18944;
    std::string device_name = "sono";
  };

  IgtlServer(Settings settings, Reporter& reporter);
  ~IgtlServer() override;

  void check_stream(const Stream& stream) const override;
  void set_stream(const Stream& stream) override;
  bool consume(const void* data, const BufferTiming& timing) override;
  void finish(StreamEnd end) override;

 private:
  struct Image;
  struct Client;

  void run_loop();
  void accept_client(std::vector<Client>& clients);

  Settings settings_;
  Reporter& reporter_;
  GridGeometry grid_;
  Listener listener_;
  EventFd wakeup_;
  std::mutex mutex_;
  std::condition_variable condition_;
  std::shared_ptr<Image> latest_image_;
  bool is_all_sent_ = true;  // every client has the latest image
  std::atomic<bool> is_stopping_ = false;
  std::thread thread_;
};

}  // namespace sono::link
