// Random graphs must terminate, and never mark a truncated output as complete. SONO_SEEDS sets the seed
// count.
#include "tests/stress/random_graph.hpp"

#include <gmock/gmock.h>
#include <unistd.h>

#include <fstream>
#include <regex>
#include <thread>

#include "core/base/error.hpp"
#include "core/io/sono/sono_file.hpp"
#include "plugins/base/error_policy.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/environment.hpp"
#include "tests/support/streams.hpp"

namespace sono::test {
namespace {

using namespace std::chrono_literals;
using std::filesystem::path;
using testing::IsEmpty;

struct GraphResult {
  path directory = make_temp_directory();
  std::map<std::string, std::vector<Tensor>> tap_outputs;  // by the tap's name
  std::vector<std::string> errors;
  bool may_be_truncated = false;  // by an error that errorignore does not isolate
};

std::string insert_directory(const std::string& description, const path& directory) {
  return std::regex_replace(description, std::regex("\\$DIR"), directory.string());
}

std::string read_bytes(const path& file) {
  std::ifstream stream(file, std::ios::binary);
  return {std::istreambuf_iterator<char>(stream), {}};
}

// A sidecar without the key counts as complete.
bool is_marked_complete(const path& output_path) {
  if (!exists(output_path)) return false;
  if (output_path.extension() == ".npy")
    return !read_bytes(output_path.string() + ".json").contains("\"complete\": false");
  try {
    return SonoFile(output_path).get_scan_error().empty();
  } catch (const Error&) {
    return false;  // the file contains no buffer
  }
}

bool is_playing(const Pipeline& pipeline) {
  GstState state = GST_STATE_NULL;
  gst_element_get_state(pipeline.get(), &state, nullptr, 0);
  return state == GST_STATE_PLAYING;
}

class RandomComposition : public testing::TestWithParam<int> {
 protected:
  void SetUp() override { alarm(300); }  // aborts on a deadlock in a state change
  void TearDown() override {
    alarm(0);
    if (HasFailure())
      std::cout << "producer " << static_cast<int>(graph_.producer) << ", " << graph_.buffer_count
                << " buffers, late at " << graph_.late_buffer_index << ", failing at "
                << graph_.failing_buffer_index << ": " << graph_.description << '\n';
  }

  const RandomGraph& get_graph() const { return graph_; }

  GraphResult run_standalone(const GraphBranch& branch) const {
    GraphResult result;
    Pipeline pipeline(insert_directory(get_file_source() + branch.standalone_description, result.directory));
    pipeline.capture_buffers(branch.tap_name.c_str(), result.tap_outputs[branch.tap_name]);
    pipeline.play();
    result.errors = pipeline.finish().errors;
    return result;
  }

  GraphResult run_graph() const {
    GraphResult result;
    const std::string uri = concat("shm://random-", getpid(), "-", GetParam());
    const std::string stock_fault =
        graph_.failing_buffer_index >= 0
            ? concat("identity error-after=", graph_.failing_buffer_index + 1, " ! ")
            : "";
    std::string source = get_file_source() + stock_fault;
    if (graph_.producer == ProducerKind::application) source = "appsrc name=in format=time ! ";
    if (graph_.producer == ProducerKind::link) source = concat("sonoscannersrc device=cpu uri=", uri, " ! ");
    Pipeline pipeline(insert_directory(source + graph_.description, result.directory));
    for (const GraphBranch& branch : graph_.branches)
      pipeline.capture_buffers(branch.tap_name.c_str(), result.tap_outputs[branch.tap_name]);
    for (const auto& [name, accepted_count] : graph_.silent_failures)
      pipeline.return_flow_error(name.c_str(), accepted_count);
    if (graph_.producer == ProducerKind::file) delay_late_buffer(pipeline, "file");
    pipeline.play();

    std::optional<Pipeline> sender;
    if (graph_.producer == ProducerKind::application) push_inputs(pipeline);
    if (graph_.producer == ProducerKind::link) {
      sender.emplace(concat(get_file_source(), stock_fault, "sonoscannersink uri=", uri));
      delay_late_buffer(*sender, "file");
      sender->play();
    }
    const auto is_finished = [&] {
      // An error during preroll aborts the state change, also behind errorignore.
      result.may_be_truncated = pipeline.has_failed() && (graph_.may_stop_early || !is_playing(pipeline));
      return pipeline.has_ended() || result.may_be_truncated;
    };
    EXPECT_TRUE(wait_until(is_finished)) << "the pipeline hangs";
    // Stopping at the first error would hide a sink that treats the subsequent EOS as a complete stream.
    wait_until([&] { return pipeline.has_ended(); }, 100ms);
    result.errors = pipeline.stop().errors;
    return result;
  }

  bool are_equal(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected) const {
    if (graph_.producer != ProducerKind::link) return are_identical(actual, expected);
    return std::ranges::equal(actual, expected, {}, &Tensor::bytes, &Tensor::bytes);  // live times differ
  }

  bool have_equal_data(const path& actual_path, const path& expected_path) const {
    if (actual_path.extension() == ".npy") return read_bytes(actual_path) == read_bytes(expected_path);
    const auto read_recording = [](const path& file) {
      return run_source(concat("sonofilesrc location=", file)).outputs;
    };
    return are_equal(read_recording(actual_path), read_recording(expected_path));
  }

 private:
  static constexpr auto kDelay = 250ms;  // exceeds the deadlock watchdog's timeout

  std::string get_file_source() const {
    return concat("sonofilesrc name=file location=", input_path_, " ! ");
  }

  void delay_late_buffer(const Pipeline& pipeline, const char* source_name) const {
    pipeline.add_probe(source_name, "src", GST_PAD_PROBE_TYPE_BUFFER,
                       [remaining_count = graph_.late_buffer_index](GstPadProbeInfo*) mutable {
                         if (remaining_count-- == 0) std::this_thread::sleep_for(kDelay);
                         return GST_PAD_PROBE_OK;
                       });
  }

  // Fails as GstBaseSrc does: an error message, then EOS.
  void push_inputs(Pipeline& pipeline) const {
    for (int index = 0; index < graph_.buffer_count; ++index) {
      if (index == graph_.late_buffer_index) std::this_thread::sleep_for(kDelay);
      if (index == graph_.failing_buffer_index) {
        catch_and_post(pipeline.get_element("in"), [] { fail(Fault::read, "the producer failed"); });
        break;
      }
      pipeline.push(inputs_[index]);
    }
    pipeline.end_input();
  }

  RandomGenerator generator_{static_cast<uint64_t>(GetParam())};
  RandomGraph graph_{generator_};
  std::vector<Tensor> inputs_ = make_sequence(make_slow_beamformed_stream(), graph_.buffer_count);
  path input_path_ = record_tensors(inputs_);
};

INSTANTIATE_TEST_SUITE_P(, RandomComposition, testing::Range(0, get_environment_int("SONO_SEEDS", 40)),
                         [](const auto& info) { return concat("seed", info.param); });

TEST_P(RandomComposition, MatchesStandaloneBranchesOrPostsError) {
  const RandomGraph& graph = get_graph();
  const GraphResult result = run_graph();
  if (!graph.may_stop_early && std::ranges::none_of(graph.branches, &GraphBranch::has_fault)) {
    EXPECT_THAT(result.errors, IsEmpty());
  }
  if (graph.failing_buffer_index >= 0) {
    EXPECT_FALSE(result.errors.empty());
  }
  for (const GraphBranch& branch : graph.branches) {
    SCOPED_TRACE(branch.tap_name + ", errors: " + testing::PrintToString(result.errors));
    const GraphResult expected = run_standalone(branch);
    ASSERT_THAT(expected.errors, IsEmpty());
    ASSERT_FALSE(expected.tap_outputs.at(branch.tap_name).empty());
    const bool must_be_complete =
        result.errors.empty() || (!graph.may_stop_early && !result.may_be_truncated && !branch.has_fault);
    if (must_be_complete) {
      EXPECT_TRUE(
          are_equal(result.tap_outputs.at(branch.tap_name), expected.tap_outputs.at(branch.tap_name)));
    }
    if (branch.output_name.empty()) continue;
    const path output_path = result.directory / branch.output_name;
    if (is_marked_complete(output_path)) {
      EXPECT_TRUE(have_equal_data(output_path, expected.directory / branch.output_name));
    } else {
      EXPECT_FALSE(must_be_complete) << "the output is marked incomplete";
    }
  }
}

}  // namespace
}  // namespace sono::test
