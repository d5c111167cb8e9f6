#include "core/io/readers/verasonics_events.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <ranges>

namespace sono::verasonics {
namespace {

constexpr double kNoopMicroseconds = 0.2;
// The overhead between events is a few microseconds, which is negligible after a wait of this length.
constexpr double kMinTimedWaitMicroseconds = 1000;
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
constexpr int64_t kMaxStepCount = 1 << 10;
#else
constexpr int64_t kMaxStepCount = 1 << 22;
#endif

enum class Branch { none, jump, call, return_from_call, loop_test, stop };

// One Event, with the effect of its SeqControl entries.
struct Instruction {
  int64_t transmit = 0;
  int64_t receive = 0;
  double time_to_next = NAN;  // microseconds, from the start of this acquisition
  double noop_time = 0;       // microseconds, after this acquisition
  bool waits_for_trigger = false;
  std::vector<std::pair<std::string, double>> loop_counts;  // counter, initial value
  Branch branch = Branch::none;
  double target = 0;  // 1-based index into Event
  std::string tested_counter;
};

int64_t read_index(const MatStruct& event, const char* field) {
  const double index = event.get_number(field, 0);
  if (!(index >= 0 && index <= INT32_MAX))
    event.throw_invalid(field, "is ", index, "; expected an index or 0");
  return static_cast<int64_t>(index);
}

double read_duration(const MatStruct& control) {
  const double argument = control.get_number("argument", 0);
  if (!(argument >= 0 && argument < 1e12))
    control.throw_invalid("argument", "is ", argument, "; expected a non-negative duration");
  return argument;
}

void add_control(Instruction& instruction, const MatStruct& control) {
  static const std::map<std::string, Branch> kBranches{{"jump", Branch::jump},
                                                       {"call", Branch::call},
                                                       {"rtn", Branch::return_from_call},
                                                       {"loopTst", Branch::loop_test},
                                                       {"stop", Branch::stop}};
  const auto read_counter = [&] {
    return control.find("condition") ? control.get_text("condition") : "counter1";
  };
  const std::string command = control.get_text("command");
  if (command == "timeToNextAcq") {
    instruction.time_to_next = read_duration(control);
  } else if (command == "noop") {
    instruction.noop_time += read_duration(control) * kNoopMicroseconds;
  } else if (command == "triggerIn" || command == "pause" || command == "timeToNextEB") {
    instruction.waits_for_trigger = true;
  } else if (command == "loopCnt") {
    instruction.loop_counts.emplace_back(read_counter(), control.get_number("argument", 0));
  } else if (const auto branch = kBranches.find(command); branch != kBranches.end()) {
    instruction.branch = branch->second;
    instruction.target = control.get_number("argument", 0);
    instruction.tested_counter = read_counter();
  }
}

// Decodes each Event when it first runs.
class Program {
 public:
  Program(MatStruct events, std::optional<MatStruct> controls)
      : events_(std::move(events)), controls_(std::move(controls)) {}

  int64_t get_event_count() const { return events_.get_entry_count(); }

  const Instruction& get_instruction(int64_t number) {
    const auto [entry, is_new] = instructions_.try_emplace(number);
    Instruction& instruction = entry->second;
    if (!is_new) return instruction;
    const MatStruct event = events_.get_entry(number);
    instruction.transmit = read_index(event, "tx");
    instruction.receive = read_index(event, "rcv");
    for (const double index : event.get_numbers("seqControl"))
      if (index != 0 && controls_) add_control(instruction, controls_->get_entry(index));
    return instruction;
  }

 private:
  MatStruct events_;
  std::optional<MatStruct> controls_;
  std::map<int64_t, Instruction> instructions_;
};

// timeToNextAcq runs concurrently with the acquisition and with any noop after it.
class SequencerClock {
 public:
  void add_noop(double duration_us) { noop_time_ += duration_us; }
  void add_trigger() { ++time_.trigger_count; }
  bool has_noop() const { return noop_time_ > 0; }

  // Starts an acquisition. `previous_duration` is the duration of the previous one. Both are in microseconds.
  SequencerTime start_acquisition(double time_to_next, double previous_duration) {
    if (std::isnan(time_to_next_) && noop_time_ < kMinTimedWaitMicroseconds) ++time_.unspecified_count;
    time_.microseconds += std::fmax(time_to_next_, previous_duration + noop_time_);
    time_to_next_ = time_to_next;
    noop_time_ = 0;
    return time_;
  }

 private:
  SequencerTime time_;
  double time_to_next_ = 0;
  double noop_time_ = 0;
};

class ProgramCounter {
 public:
  ProgramCounter(int64_t start_event, int64_t event_count)
      : start_event_(start_event), event_count_(event_count), state_{start_event} {}

  int64_t get_event_number() const { return state_.event; }

  // Returns false when the program stops, or has run its infinite loop at least twice.
  bool advance(const Instruction& instruction) {
    const double target = find_target(instruction);
    if (!(target >= 1)) return false;
    // VSX restarts a sequence that runs past its last event.
    state_.event = target > static_cast<double>(event_count_) ? start_event_ : static_cast<int64_t>(target);
    ++step_;
    // Brent's cycle detection: compares each state with the one at the last power of two.
    if (last_step_ == 0 && state_ == checkpoint_) last_step_ = 2 * step_;
    if (std::has_single_bit(step_)) checkpoint_ = state_;
    return step_ != last_step_;
  }

 private:
  struct State {
    int64_t event = 0;
    std::map<std::string, double> counters;
    std::vector<double> return_addresses;
    bool operator==(const State&) const = default;
  };

  // Returns the number of the next event, or 0 to stop.
  double find_target(const Instruction& instruction) {
    constexpr size_t kMaxCallDepth = 64;
    for (const auto& [counter, loop_count] : instruction.loop_counts) state_.counters[counter] = loop_count;
    double next_event = static_cast<double>(state_.event) + 1;
    switch (instruction.branch) {
      case Branch::none: return next_event;
      case Branch::stop: return 0;
      case Branch::jump: return instruction.target;
      case Branch::call:
        state_.return_addresses.push_back(next_event);
        return state_.return_addresses.size() > kMaxCallDepth ? 0 : instruction.target;
      case Branch::return_from_call:
        if (state_.return_addresses.empty()) return 0;
        next_event = state_.return_addresses.back();
        state_.return_addresses.pop_back();
        return next_event;
      case Branch::loop_test:
        double& loop_count = state_.counters[instruction.tested_counter];
        if (!(loop_count >= 1)) return next_event;
        --loop_count;
        return instruction.target;
    }
    return 0;
  }

  int64_t start_event_;
  int64_t event_count_;
  State state_;
  State checkpoint_;
  uint64_t step_ = 0;
  uint64_t last_step_ = 0;
};

// The position in the receive buffer that a Receive entry writes.
struct Destination {
  double frame;
  double acquisition;
  auto operator<=>(const Destination&) const = default;
};
using Destinations = std::map<int64_t, Destination>;  // by index into Receive

Destinations list_destinations(const MatStruct& receives, int64_t buffer) {
  Destinations destinations;
  for (int64_t index = 1; index <= receives.get_entry_count(); ++index) {
    const MatStruct receive = receives.get_entry(index);
    if (receive.get_number("bufnum", 1) != static_cast<double>(buffer) || receive.get_number("mode", 0) != 0)
      continue;
    const double frame = receive.get_number("framenum", 1);
    const char* position_field = receive.find("startSample") ? "startSample" : "acqNum";
    const double acquisition = receive.get_number(position_field, static_cast<double>(index));
    if (!std::isfinite(frame + acquisition))
      receive.throw_invalid("framenum", "and ", position_field, " must be finite");
    destinations[index] = {frame, acquisition};
  }
  return destinations;
}

// Runs `program` from event `start_event`, and returns its writes to `destinations` in order. Stops when all
// destinations are written and the first Receive runs again.
std::vector<ReceiveEvent> run_program(Program& program, int64_t start_event, const MatStruct& receives,
                                      const Destinations& destinations, double probe_frequency) {
  std::map<int64_t, double> durations{{0, 0}};  // microseconds, by index into Receive
  const auto get_duration = [&](int64_t receive) {
    const auto [entry, is_new] = durations.try_emplace(receive);
    if (is_new) entry->second = 2e6 * receives.get_entry(receive).get_number("endDepth", 0) / probe_frequency;
    return entry->second;
  };
  std::vector<ReceiveEvent> writes;
  Destinations pending_writes = destinations;
  ProgramCounter counter(start_event, program.get_event_count());
  SequencerClock clock;
  int64_t previous_receive = 0;
  for (int64_t step = 0; step < kMaxStepCount; ++step) {
    const Instruction& instruction = program.get_instruction(counter.get_event_number());
    if (instruction.waits_for_trigger) clock.add_trigger();
    if (instruction.transmit > 0 || instruction.receive > 0) {
      // get_entry() throws for this out-of-range index.
      if (instruction.receive > receives.get_entry_count()) receives.get_entry(instruction.receive);
      const double previous_duration = clock.has_noop() ? get_duration(previous_receive) : 0;
      const SequencerTime time = clock.start_acquisition(instruction.time_to_next, previous_duration);
      previous_receive = instruction.receive;
      if (destinations.contains(instruction.receive)) {
        writes.push_back({instruction.receive, instruction.transmit, time});
        if (pending_writes.empty() && instruction.receive == writes[0].receive) return writes;
        pending_writes.erase(instruction.receive);
      }
    }
    clock.add_noop(instruction.noop_time);
    if (!counter.advance(instruction)) return writes;
  }
  for (int64_t number = 1; number <= program.get_event_count() && !writes.empty(); ++number)
    if (pending_writes.contains(program.get_instruction(number).receive))
      fail(Fault::format, "the sequence executes ", kMaxStepCount, " events without reaching Event(", number,
           "); check the loopCnt arguments in SeqControl");
  return writes;
}

std::vector<ReceiveEvent> list_writes(MatFile& settings, const MatStruct& receives,
                                      const Destinations& destinations, double probe_frequency) {
  std::vector<ReceiveEvent> writes;
  const auto events = settings.find_struct("Event");
  if (!events) {
    for (const int64_t receive : std::views::keys(destinations))
      writes.push_back({.receive = receive, .time{.unspecified_count = std::ssize(writes)}});
    return writes;
  }
  Program program(*events, settings.find_struct("SeqControl"));
  const auto resource = settings.find_struct("Resource");
  const auto parameters = resource ? resource->find_child("Parameters") : std::nullopt;
  const int64_t start_event = std::clamp<int64_t>(parameters ? read_index(*parameters, "startEvent") : 1, 1,
                                                  program.get_event_count());
  writes = run_program(program, start_event, receives, destinations, probe_frequency);
  if (!writes.empty()) return writes;
  // The events that fill this buffer are unreachable from startEvent, so a GUI control must start them.
  for (int64_t number = 1; number <= program.get_event_count(); ++number)
    if (destinations.contains(program.get_instruction(number).receive))
      return run_program(program, number, receives, destinations, probe_frequency);
  return writes;
}

}  // namespace

BufferPass run_events(MatFile& settings, const MatStruct& receives, int64_t buffer, double probe_frequency) {
  const Destinations destinations = list_destinations(receives, buffer);
  const std::vector<ReceiveEvent> writes = list_writes(settings, receives, destinations, probe_frequency);
  if (writes.empty())
    fail(Fault::format, "no Receive writes to buffer ", buffer,
         "; select another, as in variable=RcvData{1}");

  // The pass ends when the last Receive has run once. Where rows are overwritten, the last write remains.
  std::map<int64_t, size_t> first_writes;
  for (size_t index = 0; index < writes.size(); ++index)
    first_writes.try_emplace(writes[index].receive, index);
  const size_t pass_size = std::ranges::max(std::views::values(first_writes)) + 1;
  std::map<Destination, size_t> last_writes;
  for (size_t index = 0; index < pass_size; ++index)
    last_writes[destinations.at(writes[index].receive)] = index;
  std::vector<size_t> final_writes(std::from_range, std::views::values(last_writes));
  std::ranges::sort(final_writes);

  std::map<double, std::vector<ReceiveEvent>> frames;
  for (const size_t index : final_writes)
    frames[destinations.at(writes[index].receive).frame].push_back(writes[index]);
  const ReceiveEvent& first_write = writes[final_writes[0]];
  BufferPass pass{
      {std::from_range, std::views::values(frames)}, first_write.time, writes[pass_size - 1].time};
  const auto later_writes = std::span(writes).subspan(pass_size);
  const auto next_write = std::ranges::find(later_writes, first_write.receive, &ReceiveEvent::receive);
  if (next_write != later_writes.end()) {
    pass.next_start = next_write->time;
  } else {
    ++pass.next_start.unspecified_count;
  }
  return pass;
}

}  // namespace sono::verasonics
