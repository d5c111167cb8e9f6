// sonoigtlsink, with the OpenIGTLink library as its client.
#include <gmock/gmock.h>
#include <netinet/in.h>
#include <openigtlink/igtlClientSocket.h>
#include <openigtlink/igtlImageMessage.h>

#include "core/base/error.hpp"
#include "core/base/unique_fd.hpp"
#include "tests/support/pipeline.hpp"
#include "tests/support/streams.hpp"

namespace sono::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr int kTimeoutMs = 30'000;

// Binds a loopback port with SO_REUSEADDR, to reserve it for this test's listener.
struct ReservedPort {
  ReservedPort() {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr{htonl(INADDR_LOOPBACK)}};
    socklen_t address_length = sizeof address;
    const int reuse_address = 1;
    setsockopt(socket_fd.get(), SOL_SOCKET, SO_REUSEADDR, &reuse_address, sizeof reuse_address);
    if (bind(socket_fd.get(), reinterpret_cast<sockaddr*>(&address), address_length) != 0)
      throw std::runtime_error("cannot bind a loopback port");
    getsockname(socket_fd.get(), reinterpret_cast<sockaddr*>(&address), &address_length);
    port_number = ntohs(address.sin_port);
  }

  UniqueFd socket_fd{socket(AF_INET, SOCK_STREAM, 0)};
  int port_number = 0;
};

igtl::ImageMessage::Pointer receive_image(igtl::ClientSocket& client) {
  const auto header = igtl::MessageHeader::New();
  header->InitPack();
  if (client.Receive(header->GetPackPointer(), header->GetPackSize()) != header->GetPackSize())
    return nullptr;
  header->Unpack();
  EXPECT_STREQ(header->GetDeviceType(), "IMAGE");
  auto image = igtl::ImageMessage::New();
  image->SetMessageHeader(header);
  image->AllocatePack();
  client.Receive(image->GetPackBodyPointer(), image->GetPackBodySize());
  return image->Unpack(1) & igtl::MessageHeader::UNPACK_BODY ? image : nullptr;  // checks the CRC
}

TEST(Igtl, ServesVolumesDespiteStalledClient) {
  Stream stream = make_map_stream(
      make_beamformed_stream(make_small_iq().acquisition,
                             make_cartesian_grid({-1e-3, 3e-3, 81}, {1e-3, -2e-3, 16}, {5e-3, 8e-3, 101}), 8),
      Kind::power);
  const Tensor volume = make_sequence(stream, 1)[0];
  const ReservedPort port;
  Pipeline server(concat("appsrc name=in ! sonoigtlsink device-name=flow port=", port.port_number));
  server.play();
  const auto stalled_client = igtl::ClientSocket::New(), client = igtl::ClientSocket::New();
  for (const auto& client_socket : {stalled_client, client})
    ASSERT_EQ(client_socket->ConnectToServer("127.0.0.1", port.port_number), 0);
  client->SetReceiveTimeout(kTimeoutMs);
  igtl::ImageMessage::Pointer image;
  for (int i = 0; i < 30; ++i) {  // exceeds the stalled client's socket buffer
    server.push(volume);
    ASSERT_TRUE((image = receive_image(*client)).IsNotNull());
  }
  stalled_client->CloseSocket();
  EXPECT_THAT(server.finish().errors, IsEmpty());

  int dimensions[3];
  float spacing[3], centre[3], axes[3][3];
  image->GetDimensions(dimensions);
  image->GetSpacing(spacing);
  image->GetOrigin(centre);
  image->GetNormals(axes[0], axes[1], axes[2]);
  EXPECT_STREQ(image->GetDeviceName(), "flow");
  EXPECT_EQ(image->GetScalarType(), igtl::ImageMessage::TYPE_FLOAT32);
  EXPECT_EQ(image->GetEndian(), igtl::ImageMessage::ENDIAN_LITTLE);
  ASSERT_THAT(dimensions, ElementsAre(81, 101, 16));
  for (const auto& [i, j, k] : {std::array{0, 0, 0}, {80, 3, 1}, {7, 100, 15}}) {
    const int64_t voxel = (j * 16 + k) * 81 + i;
    float value = 0;
    std::memcpy(&value, static_cast<char*>(image->GetScalarPointer()) + 4 * ((k * 101 + j) * 81 + i), 4);
    EXPECT_EQ(value, volume.as<float>()[voxel]);
    const Vec3 position = stream.grid.value().get_position(voxel) * 1e3;
    const std::array expected_position{position.x, position.z, position.y},
        index_offsets{i - 40.0, j - 50.0, k - 7.5};
    for (int axis = 0; axis < 3; ++axis) {
      double world_coordinate = centre[axis];
      for (int index = 0; index < 3; ++index)
        world_coordinate += index_offsets[index] * spacing[index] * axes[index][axis];
      EXPECT_NEAR(world_coordinate, expected_position[axis], 1e-4);
    }
  }
}

TEST(Igtl, RejectsSectorGrid) {
  Stream stream = make_small_power();
  stream.grid.value().shape = GridShape::sector;
  Pipeline server("appsrc name=in ! sonoigtlsink port=0");
  server.play();
  server.push(make_sequence(stream, 1)[0]);
  EXPECT_THAT(get_single_error(server.finish()), HasSubstr("sonoscanconvert"));
}

}  // namespace
}  // namespace sono::test
