// Times the scanner link, with the producer in a separate process.
//
//   sono-link-bench [SECONDS] [rate:WORKLOAD | latency:WORKLOAD | tcp]...
#include <netinet/in.h>
#include <spawn.h>
#include <sys/wait.h>

#include <algorithm>
#include <fstream>
#include <iostream>
#include <thread>

#include "core/base/error.hpp"
#include "core/link/socket.hpp"
#include "core/link/sono-link.h"
#include "core/link/wire.h"
#include "plugins/base/caps.hpp"
#include "tests/bench/workload.hpp"
#include "tests/support/pipeline.hpp"

namespace sono::bench {
namespace {

using namespace std::chrono_literals;

constexpr double kTargetBytesPerSecond = 20e9, kDisplayRate = 2.5;
// kTimeoutMs is long because the first buffer waits for the pipeline to create its plans.
constexpr int kSlotCount = 4, kTimeoutMs = 120'000;
constexpr int64_t kWarmUpCount = 2 * kSlotCount;
constexpr const char* kTcpWorkload = "disk";

Workload load_workload(const std::string& name) {
  const Json definitions = Json::parse(std::ifstream(SONO_WORKLOADS));
  if (!definitions.contains(name)) fail(Fault::settings, "unknown workload ", name, "; see workloads.json");
  return make_workload(name, definitions[name]);
}

double get_elapsed_seconds(int64_t start_ns) { return static_cast<double>(sono_get_time() - start_ns) / 1e9; }

// ---- Producer process ----

void push_over_socket(const std::string& uri, const std::vector<char>& bytes, double duration_seconds) {
  SonoAddress address;
  sono_address_parse(uri.c_str(), &address);
  const UniqueFd peer(socket(AF_INET, SOCK_STREAM, 0));
  if (connect(peer.get(), reinterpret_cast<sockaddr*>(&address.socket), address.length) != 0)
    fail(Fault::write, "cannot connect to ", uri);
  for (const int64_t start_ns = sono_get_time(); get_elapsed_seconds(start_ns) < duration_seconds;)
    if (send(peer.get(), bytes.data(), bytes.size(), 0) < 0) fail(Fault::write, "cannot send to ", uri);
}

// Each slot is filled only once, because scanner hardware writes by DMA at no CPU cost. If `buffer_rate` is
// 0, buffers are copied and pushed without pacing.
void run_producer(const std::string& transport, const std::string& uri, const Workload& workload,
                  double buffer_rate, double duration_seconds) {
  const test::Tensor channels = make_random_channels(workload.channels);
  if (transport == "socket") return push_over_socket(uri, channels.bytes, duration_seconds);
  SonoLink* link = nullptr;
  const auto check_status = [&](int status) {
    if (status != SONO_LINK_OK) fail(Fault::write, sono_link_message(link));
  };
  check_status(sono_link_open(&link, uri.c_str(), to_json(workload.channels).c_str(), kTimeoutMs));
  const auto push_buffer = [&] {
    check_status(sono_link_push(link, channels.bytes.data(), channels.bytes.size(), nullptr, kTimeoutMs));
  };
  for (int i = 0; i < kWarmUpCount; ++i) push_buffer();
  for (const int64_t start_ns = sono_get_time();
       sono_link_counts(link).waiting > 1 && get_elapsed_seconds(start_ns) < 120;) {
    check_status(sono_link_wait(link, kTimeoutMs));
    std::this_thread::sleep_for(1ms);
  }
  const int64_t start_ns = sono_get_time();
  while (buffer_rate == 0 && get_elapsed_seconds(start_ns) < duration_seconds) push_buffer();
  for (int64_t i = 1; static_cast<double>(i) <= buffer_rate * duration_seconds &&
                      get_elapsed_seconds(start_ns) < 2 * duration_seconds;
       ++i) {
    std::this_thread::sleep_for(
        std::chrono::duration<double>(static_cast<double>(i) / buffer_rate - get_elapsed_seconds(start_ns)));
    // A scanner can wait for at most one ensemble period. A timeout is counted as a lost buffer.
    void* slot = nullptr;
    if (sono_link_acquire(link, &slot, channels.bytes.size(), static_cast<int>(1000 / buffer_rate)) !=
        SONO_LINK_OK)
      continue;
    SonoLinkStamp stamp = SONO_LINK_STAMP_INIT;
    stamp.scanner_time = sono_get_time();
    check_status(sono_link_commit(link, &stamp, kTimeoutMs));
  }
  check_status(sono_link_end(link, kTimeoutMs));
  sono_link_close(link, 0);
}

class ProducerProcess {
 public:
  ProducerProcess(const std::string& transport, const std::string& uri, const std::string& workload_name,
                  double buffer_rate, double duration_seconds) {
    std::vector<std::string> args{
        "/proc/self/exe",        "--produce", transport, uri, workload_name, concat(buffer_rate),
        concat(duration_seconds)};
    std::vector<char*> argv(args.size() + 1);
    std::ranges::transform(args, argv.begin(), [](std::string& argument) { return argument.data(); });
    if (posix_spawn(&pid_, argv[0], nullptr, nullptr, argv.data(), environ) != 0)
      fail(Fault::write, "cannot start the producer");
  }
  ~ProducerProcess() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

 private:
  pid_t pid_ = 0;
};

// ---- Pipeline process ----

double get_resident_mib() {
  double total_page_count = 0, resident_page_count = 0;
  std::ifstream("/proc/self/statm") >> total_page_count >> resident_page_count;
  return resident_page_count * static_cast<double>(sysconf(_SC_PAGESIZE)) / (1 << 20);
}

// Statistics of the buffers that reach the sink after the warm-up.
struct LatencyRecorder {
  std::vector<double> latencies_ms;  // measured from the commit
  int64_t first_time_ns = 0, last_time_ns = 0;
  double first_resident_mib = 0, last_resident_mib = 0;
  std::string stats;

  double get_buffer_rate() const {
    return static_cast<double>(latencies_ms.size() - 1) * 1e9 /
           static_cast<double>(last_time_ns - first_time_ns);
  }

  void record_buffer(GstBuffer* buffer) {
    const MappedBuffer mapped_buffer(buffer, GST_MAP_READ);  // waits for the download
    const BufferTiming timing = get_timing(buffer);
    if (timing.sequence < kWarmUpCount) return;
    last_time_ns = sono_get_time();
    if (latencies_ms.size() % 16 == 0) last_resident_mib = get_resident_mib();
    if (latencies_ms.empty()) {
      first_time_ns = last_time_ns;
      first_resident_mib = last_resident_mib;
    }
    latencies_ms.push_back(static_cast<double>(last_time_ns - timing.scanner_time) / 1e6);
  }
};

LatencyRecorder measure_link(const std::string& scheme, const std::string& chain,
                             const std::string& workload_name, double buffer_rate, double duration_seconds) {
  LatencyRecorder recorder;
  std::string uri = scheme == "tcp" ? "tcp://127.0.0.1:0" : concat("shm://bench-", getpid());
  test::Pipeline pipeline(concat("sonoscannersrc name=link slots=", kSlotCount, " uri=", uri, " ! ", chain,
                                 "fakesink name=end sync=false enable-last-sample=false"));
  gst_pad_add_probe(
      GstPtr<GstPad>(gst_element_get_static_pad(pipeline.get_element("end"), "sink")).get(),
      GST_PAD_PROBE_TYPE_BUFFER,
      [](GstPad*, GstPadProbeInfo* info, gpointer data) {
        static_cast<LatencyRecorder*>(data)->record_buffer(GST_BUFFER(info->data));
        return GST_PAD_PROBE_OK;
      },
      &recorder, nullptr);
  pipeline.discard_messages();
  pipeline.play();
  int port = 0;
  g_object_get(pipeline.get_element("link"), "port", &port, nullptr);
  if (port) uri = concat("tcp://127.0.0.1:", port);
  const ProducerProcess producer("link", uri, workload_name, buffer_rate, duration_seconds);
  for (double remaining_seconds = duration_seconds; remaining_seconds > 60 && !pipeline.has_failed();
       --remaining_seconds)
    std::this_thread::sleep_for(1s);
  if (const auto errors = pipeline.finish().errors; !errors.empty()) fail(Fault::read, errors[0]);
  if (recorder.latencies_ms.size() < 2) fail(Fault::read, "fewer than 2 buffers arrived; increase SECONDS");
  GstStructure* stats = nullptr;
  g_object_get(pipeline.get_element("link"), "stats", &stats, nullptr);
  recorder.stats = GstPtr<gchar>(gst_structure_to_string(GstPtr<GstStructure>(stats).get())).get();
  return recorder;
}

void measure_chain(bool is_full_rate, const std::string& workload_name, double duration_seconds) {
  const Workload workload = load_workload(workload_name);
  const auto buffer_bytes = static_cast<double>(workload.channels.bytes());
  LatencyRecorder recorder = measure_link(
      "shm",
      concat("sonoreorder ! queue max-size-buffers=1 ! sonodas ", workload.format_das_properties(),
             " ! queue max-size-buffers=1 ! sonosvd ", workload.format_svd_properties(),
             " ! sonopowerdoppler ! sonorender ! queue max-size-buffers=1 ! "),
      workload_name, is_full_rate ? kTargetBytesPerSecond / buffer_bytes : kDisplayRate, duration_seconds);
  std::ranges::sort(recorder.latencies_ms);
  const size_t picture_count = recorder.latencies_ms.size();
  std::cout << workload_name << ": " << picture_count << " pictures at "
            << recorder.get_buffer_rate() * buffer_bytes / 1e9 << " GB/s; commit to picture: median "
            << recorder.latencies_ms[picture_count / 2] << " ms, 99% "
            << recorder.latencies_ms[picture_count * 99 / 100] << " ms; resident "
            << recorder.first_resident_mib << " to " << recorder.last_resident_mib << " MiB\n  "
            << recorder.stats << '\n'
            << std::flush;
}

// Returns the bytes per second that a plain socket delivers into a buffer the size of the ring.
double measure_socket_bandwidth(size_t buffer_bytes, double duration_seconds) {
  const link::Listener listener("tcp://127.0.0.1:0");
  const ProducerProcess producer("socket", concat("tcp://127.0.0.1:", listener.get_port()), kTcpWorkload, 0,
                                 duration_seconds);
  UniqueFd peer;
  for (const int64_t start_ns = sono_get_time(); !peer; std::this_thread::sleep_for(1ms)) {
    if (get_elapsed_seconds(start_ns) > 30) fail(Fault::read, "the producer did not connect");
    peer = UniqueFd(accept(listener.get(), nullptr, nullptr));
  }
  std::vector<char> ring_buffer(kSlotCount * buffer_bytes);
  size_t total_bytes = 0;
  const int64_t start_ns = sono_get_time();
  for (ssize_t received_bytes = 1; received_bytes > 0; total_bytes += std::max<ssize_t>(received_bytes, 0))
    received_bytes = recv(peer.get(), &ring_buffer[total_bytes % ring_buffer.size()],
                          buffer_bytes - total_bytes % buffer_bytes, 0);
  return static_cast<double>(total_bytes) / get_elapsed_seconds(start_ns);
}

void measure_tcp(double duration_seconds) {
  const size_t buffer_bytes = load_workload(kTcpWorkload).channels.bytes();
  const double socket_bandwidth = measure_socket_bandwidth(buffer_bytes, duration_seconds);
  const double link_bandwidth = measure_link("tcp", "", kTcpWorkload, 0, duration_seconds).get_buffer_rate() *
                                static_cast<double>(buffer_bytes);
  std::cout << "tcp, buffers of " << static_cast<double>(buffer_bytes) / 1e6
            << " MB: " << link_bandwidth / 1e9 << " GB/s; a plain socket " << socket_bandwidth / 1e9
            << " GB/s; ratio " << link_bandwidth / socket_bandwidth << '\n'
            << std::flush;
}

void run_benchmarks(std::vector<std::string> args) {
  if (args.size() == 6 && args[0] == "--produce")
    return run_producer(args[1], args[2], load_workload(args[3]), std::stod(args[4]), std::stod(args[5]));
  gst_init(nullptr, nullptr);
  const double duration_seconds = args.empty() ? 60 : g_ascii_strtod(args[0].c_str(), nullptr);
  const char* usage = "usage: sono-link-bench [SECONDS] [rate:WORKLOAD | latency:WORKLOAD | tcp]...";
  if (!(duration_seconds > 0)) fail(Fault::settings, usage);
  if (args.size() < 2) args = {"", "rate:fus-2d", "latency:fus-2d", "latency:fus-3d", "tcp"};
  for (const std::string& benchmark : std::span(args).subspan(1)) {
    if (benchmark == "tcp") {
      measure_tcp(duration_seconds);
    } else if (benchmark.starts_with("rate:") || benchmark.starts_with("latency:")) {
      measure_chain(benchmark.starts_with("rate:"), benchmark.substr(benchmark.find(':') + 1),
                    duration_seconds);
    } else {
      fail(Fault::settings, usage);
    }
  }
}

}  // namespace
}  // namespace sono::bench

int main(int argc, char** argv) {
  try {
    sono::bench::run_benchmarks({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
