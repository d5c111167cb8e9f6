// libFuzzer targets for the parsers, selected by SONO_FUZZER. Any input may be rejected with a sono::Error. A
// crash, any other exception, a leak or a violated invariant is a finding.
#include <netinet/in.h>
#include <poll.h>
#include <sys/mman.h>

#include <array>
#include <cstring>
#include <iostream>

#include "core/base/text.hpp"
#include "core/io/readers/file_source.hpp"
#include "core/io/sono/framing.h"
#include "core/link/clock_mapper.hpp"
#include "core/link/receiver.hpp"
#include "core/link/wire.h"
#include "core/model/grid_index.hpp"
#include "core/stages/activation/protocol.hpp"
#include "core/stages/das/grid.hpp"

namespace sono {
namespace {

constexpr size_t kMaxBytes = 1 << 20;  // per tensor; larger tensors only slow the fuzzer

void check_invariant(bool condition, const char* invariant) {
  if (condition) return;
  std::cerr << "violated invariant: " << invariant << '\n';
  std::abort();
}

template <class Function>
void run_ignoring_errors(const Function& function) {
  try {
    function();
  } catch (const Error&) {
    return;
  }
}

// consume_line() and consume_byte() remove a prefix from `text` and return it.
std::string consume_line(std::string& text) {
  std::string line = text.substr(0, text.find('\n'));
  text.erase(0, line.size() + 1);
  return line;
}
int consume_byte(std::string& text) {
  const int byte = static_cast<unsigned char>(text[0]);
  text.erase(0, 1);
  return byte;
}

// Replaces each size field of "????????" by the distance to the next header, so that mutated payloads can
// grow.
void patch_record_sizes(std::string& records) {
  for (size_t position = 0; (position = records.find("????????", position)) != std::string::npos;
       position += sizeof(uint64_t)) {
    const size_t payload_offset = position - offsetof(SonoRecord, bytes) + SONO_HEADER_BYTES;
    const uint64_t payload_bytes = std::min({records.find(SONO_MAGIC, payload_offset),
                                             records.find(SONO_LINK_MAGIC, payload_offset), records.size()}) -
                                   payload_offset;
    std::memcpy(&records[position], &payload_bytes, sizeof payload_bytes);
  }
}

class MemoryFile {
 public:
  explicit MemoryFile(const std::string& content) : file_(memfd_create("fuzz", 0)) {
    check_invariant(write(file_.get(), content.data(), content.size()) == std::ssize(content),
                    "the memfd write succeeds");
  }
  std::string get_path() const { return concat("/proc/self/fd/", file_.get()); }

 private:
  UniqueFd file_;
};

// Reads the file as sonofilesrc does, with property values taken from `option_bits`.
void run_producer(Playback::Settings settings, int option_bits) {
  settings.ensemble_size = option_bits & 3;
  settings.first_frame = option_bits >> 2 & 1;
  settings.frame_count = option_bits >> 3 & 3;
  settings.loop = option_bits & 32;
  settings.frame_rate = option_bits & 64 ? 1000 : 0;
  const auto producer = open_file(settings);
  producer->get_warnings();
  producer->get_duration();
  for (int step = 0; step < 6; ++step) {
    if (step == 3 && producer->is_seekable()) producer->seek(option_bits & 128 ? 2'000'000 : 3'000'000'000);
    const Stream* stream = producer->peek_stream();
    if (!stream || stream->bytes() > kMaxBytes) continue;
    validate(*stream);
    std::vector<char> tensor(stream->bytes());
    const BufferTiming timing = producer->produce(tensor.data());
    check_invariant(timing.time >= -1 && timing.duration >= -1 && timing.sequence >= -1,
                    "times are not negative");
  }
}

// Parses `text` as an acquisition, then uses it as the description of a raw file.
void fuzz_acquisition(std::string text) {
  std::optional<Acquisition> acquisition;
  run_ignoring_errors([&] { acquisition = acquisition_from_json(text); });
  if (acquisition && acquisition->elements.size() <= 256) {
    const std::string json = to_json(*acquisition);
    check_invariant(to_json(acquisition_from_json(json)) == json, "an acquisition round-trips through JSON");
    if (!acquisition->elements.empty() && !acquisition->transmits.empty() &&
        acquisition->get_carrier_frequency() != 0)
      run_ignoring_errors([&] { choose_grid(*acquisition, 512, {}); });
  }
  static const MemoryFile sample_file(std::string(384, 1));
  const MemoryFile acquisition_file(text);
  run_ignoring_errors([&] {
    run_producer({{.location = sample_file.get_path(), .acquisition = acquisition_file.get_path()}}, 0);
  });
}

// `text` has one line for each property that is parsed from a string, followed by optional grid JSON.
void fuzz_grid(std::string text) {
  static const std::array<Acquisition, 3> kAcquisitions = [] {
    const auto make_acquisition = [](std::vector<Element> probe) {
      return Acquisition{.elements = std::move(probe),
                         .transmits = {{}},
                         .sampling_frequency = 5e6,
                         .center_frequency = 5e6};
    };
    return std::array{make_acquisition(make_linear_probe(8, 3e-4)),
                      make_acquisition(make_convex_probe(8, 5e-4, 0.02)),
                      make_acquisition(make_matrix_probe(3, 3, 3e-4, 3e-4))};
  }();
  const Acquisition& acquisition = kAcquisitions[consume_byte(text) % kAcquisitions.size()];
  DasSettings das_settings;
  for (std::string* property : {&das_settings.x, &das_settings.y, &das_settings.z, &das_settings.azimuth,
                                &das_settings.elevation, &das_settings.origin, &das_settings.tilt})
    *property = consume_line(text);
  const std::string transmits = consume_line(text), stimulus = consume_line(text),
                    regions = consume_line(text);
  run_ignoring_errors([&] { parse_indices(transmits, "transmits", 16); });
  run_ignoring_errors([&] { parse_stimulus(stimulus); });
  std::optional<Grid> grid;
  run_ignoring_errors(
      [&] { grid = text.empty() ? choose_grid(acquisition, 64, das_settings) : grid_from_json(text); });
  if (!grid) return;
  check_invariant(grid_from_json(to_json(*grid)) == *grid, "a grid round-trips through JSON");
  for (const int64_t voxel : {int64_t{0}, grid->get_voxel_count() - 1})
    check_invariant(std::isfinite(norm(grid->get_position(voxel))), "voxels have finite positions");
  if (grid->get_voxel_count() < 1000) run_ignoring_errors([&] { find_region_voxels(regions, *grid); });
  if (grid->get_voxel_count() > 1) run_ignoring_errors([&] { make_bounding_grid(*grid); });
}

void fuzz_sono(std::string bytes) {
  const int option_bits = consume_byte(bytes);
  patch_record_sizes(bytes);
  const MemoryFile file(bytes);
  if (bytes.starts_with(SONO_MAGIC))
    run_ignoring_errors([&] { run_producer({{.location = file.get_path()}}, option_bits); });
}

void fuzz_npy(std::string bytes) {
  static const MemoryFile acquisition_file(
      R"({"probe": {"pitch": 3e-4}, "transmits": {"angle": 0}, "sampling_frequency": 2e7,
          "center_frequency": 5e6})");
  const int option_bits = consume_byte(bytes);
  const std::string axes = consume_line(bytes);
  const MemoryFile file("\x93NUMPY" + bytes);
  run_ignoring_errors([&] {
    run_producer({{.location = file.get_path(),
                   .acquisition = acquisition_file.get_path(),
                   .axes = axes,
                   .spacing = "0.1"}},
                 option_bits);
  });
}

struct FuzzDelegate final : link::Receiver::Delegate {
  void warn(const std::string& /*message*/) override {}
  void report(const std::string& /*name*/, const Report& /*fields*/) override {}
  void handle_error(const Error& /*error*/) override {}
  void check_stream(const Stream& stream) override {
    if (stream.bytes() > kMaxBytes) sono::fail(Fault::memory, "too large to fuzz");
    const std::string json = to_json(stream);
    check_invariant(to_json(stream_from_json(json)) == json, "a stream round-trips through JSON");
  }
};

// Sends `bytes` to a new in-process receiver, and drains its queue until it closes the connection.
void fuzz_link(std::string bytes) {
  const int option_bits = consume_byte(bytes);
  const bool uses_tcp = option_bits & 1;
  patch_record_sizes(bytes);
  FuzzDelegate delegate;
  std::string uri = uses_tcp ? "tcp://127.0.0.1:0" : concat("shm://fuzz-", getpid());
  link::Receiver receiver({.uri = uri,
                           .overflow = static_cast<link::Overflow>((option_bits >> 2) % 3),
                           .keep_listening = (option_bits & 2) != 0,
                           .slots = 2,
                           .timeout = 0.01},
                          delegate);
  if (uses_tcp) uri = concat("tcp://127.0.0.1:", receiver.get_port());
  SonoAddress address;
  sono_address_parse(uri.c_str(), &address);
  const UniqueFd peer(socket(address.socket.ss_family, SOCK_STREAM, 0));
  // libFuzzer's SIGALRM may interrupt connect(); the connection still completes.
  check_invariant(connect(peer.get(), reinterpret_cast<sockaddr*>(&address.socket), address.length) == 0 ||
                      errno == EINTR,
                  "the receiver listens");
  // Over TCP, invalid trailing bytes make the receiver close first. The reset then avoids TIME_WAIT on its
  // port.
  const linger reset_on_close{1, 0};
  setsockopt(peer.get(), SOL_SOCKET, SO_LINGER, &reset_on_close, sizeof reset_on_close);
  if (uses_tcp) bytes.append(2 * SONO_HEADER_BYTES, '!');
  send(peer.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  if (!uses_tcp) shutdown(peer.get(), SHUT_WR);

  link::ClockMapper clock_mapper;
  int64_t arrival_time = 0, previous_time = -1;
  std::array<char, 4096> reply_buffer{};
  for (int is_open = 1, idle_count = 0; is_open && idle_count < 50;) {
    pollfd poll_entry{peer.get(), POLLIN};
    if (poll(&poll_entry, 1, 1) > 0)
      is_open = recv(peer.get(), reply_buffer.data(), reply_buffer.size(), 0) > 0;
    else
      ++idle_count;
    while (const auto item = receiver.get_queue().pop({})) {
      if (!item->data || item->timing.scanner_time < 0) continue;
      const int64_t time = clock_mapper.map_time(item->timing.scanner_time, arrival_time += 1'000'000, true);
      check_invariant(time > std::exchange(previous_time, time), "times increase");
    }
  }
  const auto queue_counts = receiver.get_queue().get_counts();
  check_invariant(queue_counts.waiting_count >= 0 && queue_counts.lost_count >= 0, "counts are not negative");
}

}  // namespace
}  // namespace sono

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace sono;
  static const std::map<std::string, void (*)(std::string)> kFuzzers{{"acquisition", fuzz_acquisition},
                                                                     {"grid", fuzz_grid},
                                                                     {"link", fuzz_link},
                                                                     {"npy", fuzz_npy},
                                                                     {"sono", fuzz_sono}};
  static const auto run_fuzzer = kFuzzers.at(std::getenv("SONO_FUZZER"));
  run_fuzzer({data, data + size});
  return 0;
}
