#include "core/link/igtl_server.hpp"

#include <openigtlink/igtlImageMessage.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "core/base/error.hpp"

namespace sono::link {
namespace {

constexpr size_t kMaxClientCount = 8, kMaxNameBytes = 20, kMaxImageBytes = size_t{1} << 30;
constexpr int64_t kMaxAxisSize = 65535;

// Reorders `v` to the world axes (x, z, y) of NIfTI files, so that recordings align with the live image.
std::array<float, 3> to_world(Vec3 v) {
  return {static_cast<float>(v.x), static_cast<float>(v.z), static_cast<float>(v.y)};
}

void set_geometry(igtl::ImageMessage& message, const GridGeometry& grid) {
  const auto get_spacing = [](const AxisRange& range) {
    return range.get_step() != 0 ? static_cast<float>(std::abs(range.get_step()) * 1e3) : 1.F;
  };
  const auto get_direction = [](const AxisRange& range, Vec3 axis) {
    return to_world(axis * (range.get_step() < 0 ? -1.0 : 1.0));
  };
  message.SetDimensions(static_cast<int>(grid.x.count), static_cast<int>(grid.z.count),
                        static_cast<int>(grid.y.count));
  message.SetSpacing(get_spacing(grid.x), get_spacing(grid.z), get_spacing(grid.y));
  message.SetNormals(get_direction(grid.x, grid.x_axis).data(), get_direction(grid.z, grid.z_axis).data(),
                     get_direction(grid.y, grid.y_axis).data());
  // The protocol's origin is the centre of the image.
  const Vec3 corner_sum =
      grid.get_position(0, nullptr) + grid.get_position(grid.get_voxel_count() - 1, nullptr);
  message.SetOrigin(to_world(corner_sum * 500.0).data());  // half the sum, in millimetres
}

}  // namespace

struct IgtlServer::Image {
  igtl::ImageMessage::Pointer message = igtl::ImageMessage::New();
  // Pack() computes a slow checksum, so the server thread calls it, and only if a client needs the image.
  bool is_packed = false;
};

struct IgtlServer::Client {
  UniqueFd socket;
  std::shared_ptr<Image> image;
  size_t unsent_bytes = 0;  // of `image`

  // Sends without blocking and discards any received data. Returns false if the client has disconnected.
  bool transfer(const std::shared_ptr<Image>& latest_image) {
    std::array<char, 1 << 16> discard_buffer;
    const ssize_t received_bytes = recv(socket.get(), discard_buffer.data(), discard_buffer.size(), 0);
    if (received_bytes == 0 || (received_bytes < 0 && errno != EAGAIN)) return false;
    if (unsent_bytes == 0 && image != latest_image) {
      image = latest_image;
      if (!std::exchange(image->is_packed, true)) image->message->Pack();
      unsent_bytes = image->message->GetPackSize();
    }
    if (unsent_bytes == 0) return true;
    const char* end = static_cast<char*>(image->message->GetPackPointer()) + image->message->GetPackSize();
    const ssize_t sent_bytes = send(socket.get(), end - unsent_bytes, unsent_bytes, MSG_NOSIGNAL);
    if (sent_bytes > 0) unsent_bytes -= sent_bytes;
    return sent_bytes >= 0 || errno == EAGAIN;
  }
};

IgtlServer::IgtlServer(Settings settings, Reporter& reporter)
    : settings_(std::move(settings)),
      reporter_(reporter),
      listener_(concat("tcp://", settings_.host, ":", std::to_string(settings_.port))) {
  if (settings_.device_name.empty() || settings_.device_name.size() > kMaxNameBytes)
    fail(Fault::settings, "device-name=", settings_.device_name, " must have 1 to ", kMaxNameBytes, " bytes");
  thread_ = std::thread([this] { run_loop(); });
}

IgtlServer::~IgtlServer() {
  is_stopping_ = true;
  wakeup_.notify();
  thread_.join();
}

void IgtlServer::check_stream(const Stream& stream) const {
  if (stream.get_axis_names() != "z,y,x")
    fail(Fault::format, "an OpenIGTLink image has axes \"z,y,x\", not \"", stream.get_axis_names(),
         "\"; send one map in each buffer");
  const Grid& grid = stream.grid.value();
  if (grid.shape != GridShape::cartesian)
    fail(Fault::format, "an OpenIGTLink image needs a Cartesian grid; put sonoscanconvert first");
  if (stream.bytes() > kMaxImageBytes || std::max({grid.x.count, grid.y.count, grid.z.count}) > kMaxAxisSize)
    fail(Fault::format, "an OpenIGTLink image has at most 1 GiB, and ", kMaxAxisSize,
         " voxels along an axis; use a smaller grid");
}

void IgtlServer::set_stream(const Stream& stream) {
  grid_ = static_cast<const GridGeometry&>(stream.grid.value());
}

bool IgtlServer::consume(const void* data, const BufferTiming& timing) {
  using namespace std::chrono;
  auto image = std::make_shared<Image>();
  igtl::ImageMessage& message = *image->message;
  message.SetDeviceName(settings_.device_name.c_str());
  message.SetScalarType(igtl::ImageMessage::TYPE_FLOAT32);
  message.SetEndian(igtl::ImageMessage::ENDIAN_LITTLE);
  message.SetCoordinateSystem(igtl::ImageMessage::COORDINATE_RAS);
  set_geometry(message, grid_);
  const int64_t utc_ns = timing.utc_start >= 0 && timing.time >= 0
                             ? timing.utc_start + timing.time
                             : duration_cast<nanoseconds>(system_clock::now().time_since_epoch()).count();
  message.SetTimeStamp(utc_ns / std::nano::den, (utc_ns % std::nano::den << 32) / std::nano::den);
  message.AllocateScalars();

  const size_t row_bytes = grid_.x.count * sizeof(float);
  const auto* input = static_cast<const char*>(data);
  auto* output = static_cast<char*>(message.GetScalarPointer());
  for (int64_t y = 0; y < grid_.y.count; ++y)
    for (int64_t z = 0; z < grid_.z.count; ++z)
      output = std::copy_n(input + (z * grid_.y.count + y) * row_bytes, row_bytes, output);

  const std::scoped_lock lock(mutex_);
  latest_image_ = std::move(image);
  is_all_sent_ = false;
  wakeup_.notify();
  return true;
}

void IgtlServer::finish(StreamEnd /*end*/) {
  std::unique_lock lock(mutex_);
  if (!condition_.wait_for(lock, std::chrono::seconds(2), [&] { return is_all_sent_; }))
    reporter_.warn("an OpenIGTLink client did not receive the last image within 2 s");
}

void IgtlServer::accept_client(std::vector<Client>& clients) {
  UniqueFd socket = listener_.accept();
  if (!socket) return;
  if (clients.size() == kMaxClientCount)
    return reporter_.warn(
        concat("refused an OpenIGTLink client: the limit is ", kMaxClientCount, " clients"));
  clients.push_back({std::move(socket)});
}

void IgtlServer::run_loop() {
  for (std::vector<Client> clients; !is_stopping_;) {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<Image> latest_image = latest_image_;
    lock.unlock();
    accept_client(clients);
    std::erase_if(clients, [&](Client& client) { return !client.transfer(latest_image); });
    std::vector<pollfd> poll_fds{{wakeup_.get(), POLLIN}, {listener_.get(), POLLIN}};
    bool is_all_sent = true;
    for (const Client& client : clients) {
      const bool has_unsent = client.unsent_bytes > 0 || client.image != latest_image;
      poll_fds.push_back({client.socket.get(), static_cast<short>(has_unsent ? POLLIN | POLLOUT : POLLIN)});
      is_all_sent = is_all_sent && !has_unsent;
    }
    lock.lock();
    is_all_sent_ = is_all_sent && latest_image == latest_image_;
    lock.unlock();
    condition_.notify_all();
    poll(poll_fds.data(), poll_fds.size(), -1);
    wakeup_.clear();
  }
}

}  // namespace sono::link
