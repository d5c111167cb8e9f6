// Pipelines with tees, muxers, mixers and faults, drawn from a seed.
#pragma once

#include <filesystem>

#include "tests/stress/random_pipeline.hpp"

namespace sono::test {

enum class ProducerKind {
  file,         // sonofilesrc
  application,  // appsrc
  link,         // sonoscannersrc, fed by a second pipeline
};

// One path from the producer to a sink, a muxer or a mixer. Its data passes `identity name=TAP_NAME`.
struct GraphBranch {
  std::string tap_name;
  std::string standalone_description;  // the same elements without tees and faults
  std::string output_name;             // the file that its sonofilesink writes; empty for other sinks
  bool has_fault = false;
};

// In descriptions, "$DIR" stands for the output directory.
class RandomGraph {
 public:
  explicit RandomGraph(RandomGenerator& generator);

  ProducerKind producer;
  int buffer_count;
  int late_buffer_index = -1;     // the producer pauses before this buffer; -1 for none
  int failing_buffer_index = -1;  // the producer fails at this buffer; -1 for none

  std::string description;  // takes beamformed data from the producer
  std::vector<GraphBranch> branches;
  // Elements that return GST_FLOW_ERROR without a message, and the number of buffers that each accepts first.
  std::vector<std::pair<std::string, int>> silent_failures;
  bool may_stop_early = false;  // a fault is not behind errorignore, or a branch is unlinked

 private:
  std::string make_name(const char* prefix);
  std::string draw_queue();
  std::string draw_map_filters();
  std::string draw_fault(bool may_be_silent);
  void add_tee(const std::string& upstream_filters, int depth);
  void add_sink_branch(const std::string& tee_name, const std::string& upstream_filters);
  void add_merged_branches(const std::string& tee_name, const std::string& upstream_filters);
  void add_unlinked_branch(const std::string& tee_name);

  RandomGenerator& generator_;
  int name_count_ = 0;
};

}  // namespace sono::test
