#include "tests/stress/random_graph.hpp"

#include "core/base/error.hpp"

namespace sono::test {
namespace {

constexpr const char* kRenderer = "sonorender ! video/x-raw,width=32,height=32 ! ";

}  // namespace

RandomGraph::RandomGraph(RandomGenerator& generator)
    : producer(generator.draw_choice<ProducerKind>(
          {ProducerKind::file, ProducerKind::file, ProducerKind::application, ProducerKind::link})),
      buffer_count(4 + generator.draw_index(12)),
      generator_(generator) {
  if (generator.draw_one_in(4))
    late_buffer_index = generator.draw_one_in(2) ? 0 : generator.draw_index(buffer_count);
  // A link receiver keeps waiting for another producer if one fails before its first buffer.
  const int first_failing_index = producer == ProducerKind::link ? 1 : 0;
  if (generator.draw_one_in(7))
    failing_buffer_index = first_failing_index + generator.draw_index(buffer_count - first_failing_index);
  may_stop_early = failing_buffer_index >= 0;
  if (generator.draw_one_in(4)) description = draw_queue();
  add_tee("", 0);
}

std::string RandomGraph::make_name(const char* prefix) { return concat(prefix, name_count_++); }

std::string RandomGraph::draw_queue() {
  return generator_.draw_one_in(4) ? "queue max-size-buffers=1 ! " : "queue ! ";
}

std::string RandomGraph::draw_map_filters() {
  const auto clutter_filter = generator_.draw_choice<std::string>(
      {"", "", "sonosvd tissue-rank=2 ! ", "sonowallfilter mode=butterworth cutoff-frequency=2 ! ",
       "sonoensemble size=16 hop=8 ! "});
  const auto map_filter = generator_.draw_choice<std::string>(
      {"sonopowerdoppler", "sonopowerdoppler ensembles=3", "sonopowerdoppler ensembles=8",
       "sonopowerdoppler ensembles=0", "sonobmode per=ensemble", "sonobmode per=frame"});
  return concat(clutter_filter, map_filter, generator_.draw_one_in(4) ? " pool-budget=0 ! " : " ! ");
}

// An element that fails after up to two buffers, with or without an error message.
std::string RandomGraph::draw_fault(bool may_be_silent) {
  const int accepted_count = generator_.draw_index(3);
  if (generator_.draw_one_in(2) || !may_be_silent)
    return concat("identity error-after=", accepted_count + 1, " ! ");
  silent_failures.emplace_back(make_name("silent"), accepted_count);
  return concat("identity name=", silent_failures.back().first, " ! ");
}

void RandomGraph::add_tee(const std::string& upstream_filters, int depth) {
  const std::string filter = generator_.draw_choice<std::string>(
      {"", "", "sonowallfilter mode=mean ! ", "sonowallfilter mode=mean pool-budget=0 ! "});
  const std::string filters = upstream_filters + filter;
  const std::string tee_name = make_name("split");
  description += concat(filter, "tee name=", tee_name);
  const int branch_count = 2 + generator_.draw_index(2);
  for (int index = 0; index < branch_count; ++index) {
    const int choice = generator_.draw_index(12);
    if (choice < 3) {
      add_merged_branches(tee_name, filters);
    } else if (choice == 3 && depth == 0) {
      description += concat("\n  ", tee_name, ". ! ", draw_queue());
      add_tee(filters, depth + 1);
    } else if (choice == 4 && index > 0) {
      add_unlinked_branch(tee_name);
    } else {
      add_sink_branch(tee_name, filters);
    }
  }
}

void RandomGraph::add_sink_branch(const std::string& tee_name, const std::string& upstream_filters) {
  GraphBranch branch{.tap_name = make_name("tap"), .has_fault = generator_.draw_one_in(8)};
  const int choice = generator_.draw_index(8);
  std::string filters = choice < 5 && generator_.draw_one_in(3) ? "" : draw_map_filters();
  std::string sink = "fakesink";
  if (choice < 4) {
    branch.output_name = branch.tap_name + (choice == 0 ? ".npy" : ".sono");
    sink = concat("sonofilesink location=$DIR/", branch.output_name);
  } else if (choice >= 5) {
    filters += kRenderer;
    const auto encoder =
        generator_.draw_choice<std::string>({"pngenc", "videoconvert ! jpegenc ! matroskamux",
                                             "videoconvert ! vp8enc deadline=1 lag-in-frames=8 ! webmmux"});
    sink = concat(encoder, " ! filesink location=$DIR/", branch.tap_name, ".video");
  }
  const std::string sink_chain = concat("identity name=", branch.tap_name, " ! ", sink);
  branch.standalone_description = upstream_filters + filters + sink_chain;

  description += concat("\n  ", tee_name, ". ! ", draw_queue());
  if (branch.has_fault) {
    const bool is_isolated = generator_.draw_one_in(3);
    may_stop_early |= !is_isolated;
    if (is_isolated) description += "errorignore convert-to=ok ! ";
    const int fault_position = generator_.draw_index(3);
    if (fault_position == 0) filters.insert(0, "sonosvd tissue-rank=99 ! ");
    // Directly behind errorignore, no element can see a flow error that comes without a message.
    if (fault_position == 1) filters.insert(0, draw_fault(!is_isolated));
    if (fault_position == 2)
      filters += draw_fault(!is_isolated || !filters.empty());  // acts as a failing sink
  }
  description += filters + sink_chain;
  branches.push_back(std::move(branch));
}

// A live compositor runs in real time, so a link feeds only muxers.
void RandomGraph::add_merged_branches(const std::string& tee_name, const std::string& upstream_filters) {
  const bool is_mixer = producer != ProducerKind::link && generator_.draw_one_in(2);
  const std::string merger_name = make_name("merger");
  for (int index = 0; index < 2; ++index) {
    GraphBranch branch{.tap_name = make_name("tap"), .has_fault = generator_.draw_one_in(20)};
    std::string filters = draw_map_filters();
    filters += concat(kRenderer, "identity name=", branch.tap_name, " ! ");
    branch.standalone_description = upstream_filters + filters + "fakesink";
    description += concat("\n  ", tee_name, ". ! ", draw_queue());
    if (branch.has_fault) description += draw_fault(true);
    may_stop_early |= branch.has_fault;
    description += filters + (is_mixer ? "" : "videoconvert ! jpegenc ! ");
    if (generator_.draw_one_in(3)) description += draw_queue();
    description += merger_name + ".";
    branches.push_back(std::move(branch));
  }
  description +=
      is_mixer
          ? concat("\n  compositor name=", merger_name, " ! video/x-raw,framerate=2/1 ! fakesink")
          : concat("\n  matroskamux name=", merger_name, " ! filesink location=$DIR/", merger_name, ".mkv");
}

// tee tolerates an unlinked branch, but its queue posts an error at EOS.
void RandomGraph::add_unlinked_branch(const std::string& tee_name) {
  description += concat("\n  ", tee_name, ". ! ", draw_queue());
  description += generator_.draw_one_in(2) ? "identity" : draw_map_filters() + "identity";
  may_stop_early = true;
}

}  // namespace sono::test
