// The reconfiguration logic of StageRunner, with a fake stage and no pipeline.
#include "plugins/base/stage_runner.hpp"

#include <gmock/gmock.h>

#include "core/base/error.hpp"

namespace sono::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Optional;

std::vector<std::string> call_log;

// Applies a new `gain` or input rate in place. A new `size` or new axes need a replacement.
class FakeStage final : public Stage {
 public:
  struct Settings {
    int size = 1;  // at most the size of the x axis
    int gain = 1;  // not negative
    bool fails_to_drain = false;
  };
  static constexpr std::array kProvenanceKeys{kNyquistVelocity};

  FakeStage(Device& device, const Stream& input, const Settings& settings)
      : settings_(settings), readback_(add_readback({device, 1, log_record})) {
    if (settings.size > input.size("x")) fail(Fault::settings, "size=", settings.size, " is too large");
    output_ = input;
    output_.provenance.append(kClutterFilters, concat("size ", settings.size));
    call_log.push_back(concat("create ", settings.size));
  }
  ~FakeStage() override { call_log.push_back(concat("destroy ", settings_.size)); }

  bool reconfigure(const Stream& input, const Settings& settings) {
    if (input.axes != output_.axes || settings.size != settings_.size) return false;
    if (settings.gain < 0) fail(Fault::settings, "gain=", settings.gain, " is negative");
    settings_ = settings;
    call_log.push_back(concat("reconfigure ", settings.gain, " ", to_json(input.provenance)));
    return true;
  }
  void process(Queue& queue, StageInputs inputs, StageContext& context) override {
    ++input_count_;
    enqueue_record(queue, inputs[0].timing.sequence, context);
  }
  void drain(Queue& queue, StageContext& context, DrainReason reason) override {
    if (settings_.fails_to_drain) fail(Fault::device, "drain failed");
    call_log.emplace_back(reason == DrainReason::reconfiguration ? "drain" : "drain at end");
    if (reason == DrainReason::end_of_stream) enqueue_record(queue, -1, context);
  }
  std::any save_state() const override { return input_count_; }
  void restore_state(const std::any& state) override { input_count_ = std::any_cast<int>(state); }

  int get_input_count() const { return input_count_; }
  const Settings& get_settings() const { return settings_; }

 private:
  static void log_record(const BufferTiming& timing, const void* /*record*/, Reporter& /*reporter*/) {
    call_log.push_back(concat("record ", timing.sequence));
  }
  void enqueue_record(Queue& queue, int64_t sequence, Reporter& reporter) {
    readback_.enqueue(queue, {.sequence = sequence}, reporter, [](void* /*record*/) {});
  }

  Settings settings_;
  Readback& readback_;
  int input_count_ = 0;
};

Stream make_input(int64_t x_size) {
  return {.kind = Kind::power, .type = DataType::float32, .axes = {{"x", x_size}}};
}

// Starts with a stage of size 1 on an input with 8 values, which has processed one buffer.
class Reconfiguration : public testing::Test, private StageHost {
 protected:
  using Settings = FakeStage::Settings;

  void SetUp() override {
    configure(Settings{});
    process(0);
    call_log.clear();
  }

  std::optional<std::string> configure(std::optional<std::any> settings = {}) {
    return runner.configure(get_cpu_device(), input, std::move(settings));
  }
  void process(int64_t sequence) {
    const GstPtr<GstBuffer> buffer(gst_buffer_new_allocate(nullptr, input.bytes(), nullptr));
    runner.process(buffer.get(), {.sequence = sequence});
  }
  const FakeStage& get_stage() const { return static_cast<const FakeStage&>(runner.get_stage()); }
  StageRunner make_runner() { return {make_stage_factory<FakeStage>(), *this}; }

  Stream input = make_input(8);
  bool is_output_rejected = false;
  StageRunner runner = make_runner();

 private:
  void check_settings(const std::any& settings) const override {
    if (std::any_cast<Settings>(settings).gain > 100) fail(Fault::settings, "gain is out of range");
  }
  void check_output(const Stream& /*output*/) const override {
    if (is_output_rejected) fail(Fault::format, "downstream rejects the output");
  }
  void emit(const BufferTiming& /*timing*/, const std::function<void(void*)>& /*fill*/) override {}
  void warn(const std::string& message) override { ADD_FAILURE() << message; }
  void report(const std::string& /*name*/, const Report& /*fields*/) override {}
};

TEST_F(Reconfiguration, DoesNothingWithoutAChange) {
  EXPECT_EQ(configure(), std::nullopt);
  EXPECT_THAT(call_log, IsEmpty());
}

TEST_F(Reconfiguration, AppliesSettingsAndInputInOneCall) {
  input.rate = 10;
  EXPECT_EQ(configure(Settings{.gain = 2}), std::nullopt);
  EXPECT_THAT(call_log, ElementsAre("reconfigure 2 {}"));
}

TEST_F(Reconfiguration, CreatesReplacementFirstForNewSettings) {
  EXPECT_EQ(configure(Settings{.size = 2}), std::nullopt);
  EXPECT_THAT(call_log, ElementsAre("create 2", "drain", "destroy 1"));
  EXPECT_EQ(get_stage().get_input_count(), 1);
}

TEST_F(Reconfiguration, DestroysStageFirstForNewInput) {
  input = make_input(4);
  EXPECT_EQ(configure(), std::nullopt);
  EXPECT_THAT(call_log, ElementsAre("drain", "destroy 1", "create 1"));
  EXPECT_EQ(get_stage().get_input_count(), 1);
}

TEST_F(Reconfiguration, KeepsStageIfSettingsAreInvalid) {
  EXPECT_THAT(configure(Settings{.gain = 101}), Optional(HasSubstr("out of range")));
  EXPECT_THAT(configure(Settings{.gain = -1}), Optional(HasSubstr("gain=-1")));
  EXPECT_THAT(configure(Settings{.size = 9}), Optional(HasSubstr("size=9")));
  EXPECT_THAT(call_log, IsEmpty());
}

TEST_F(Reconfiguration, KeepsStageIfDownstreamRejectsReplacement) {
  is_output_rejected = true;
  EXPECT_THAT(configure(Settings{.size = 2}), Optional(HasSubstr("downstream")));
  EXPECT_THAT(call_log, ElementsAre("create 2", "destroy 2"));
}

TEST_F(Reconfiguration, AppliesNewInputInPlaceWithPreviousSettings) {
  configure(Settings{.gain = 3});
  input.rate = 10;
  EXPECT_THAT(configure(Settings{.gain = -1}), Optional(HasSubstr("gain=-1")));
  EXPECT_THAT(call_log, ElementsAre("reconfigure 3 {}", "reconfigure 3 {}"));
}

TEST_F(Reconfiguration, KeepsStageForCompatibleInputIfReplacementIsInvalid) {
  input.rate = 10;
  EXPECT_THAT(configure(Settings{.size = 9}), Optional(HasSubstr("size=9")));
  EXPECT_THAT(call_log, ElementsAre("reconfigure 1 {}"));
}

TEST_F(Reconfiguration, RebuildsForNewInputWithPreviousSettings) {
  configure(Settings{.size = 2});
  input = make_input(4);
  EXPECT_THAT(configure(Settings{.size = 5}), Optional(HasSubstr("size=5")));
  EXPECT_EQ(get_stage().get_settings().size, 2);
  EXPECT_EQ(get_stage().get_input_count(), 1);
}

TEST_F(Reconfiguration, ThrowsIfNoSettingsFitTheInput) {
  EXPECT_THROW(make_runner().configure(get_cpu_device(), input, Settings{.size = 9}), Error);
  configure(Settings{.size = 6});
  input = make_input(4);
  EXPECT_THROW(configure(Settings{.size = 5}), Error);
}

TEST_F(Reconfiguration, ThrowsDrainErrorInsteadOfRejectingSettings) {
  configure(Settings{.fails_to_drain = true});
  EXPECT_THROW(configure(Settings{.size = 2}), Error);
}

TEST_F(Reconfiguration, ForwardsUnreadProvenanceWithoutCallingStage) {
  input.provenance.upstream[kClutterFilters] = "SVD";
  configure();
  EXPECT_THAT(call_log, IsEmpty());
  EXPECT_EQ(runner.get_output().provenance.get<std::string>(kClutterFilters), "SVD; size 1");
}

TEST_F(Reconfiguration, PassesOnlyDeclaredProvenanceKeysToStage) {
  input.provenance.upstream = {{kClutterFilters, "SVD"}, {kNyquistVelocity, 0.5}};
  configure();
  EXPECT_THAT(call_log, ElementsAre(R"(reconfigure 1 {"NyquistVelocity":0.5})"));
}

TEST_F(Reconfiguration, KeepsProvenanceOfFullEnsemblesOverPartialOne) {
  input.provenance.upstream[kClutterWindowDuration] = 0.2;
  configure();
  input.provenance.upstream[kClutterWindowDuration] = 0.1;
  input.nominal_frame_count = 200;
  configure();
  EXPECT_EQ(runner.get_output().provenance.get<double>(kClutterWindowDuration), 0.2);
}

TEST_F(Reconfiguration, ReadsRecordsAfterProcessAndDrain) {
  process(7);
  runner.drain(DrainReason::end_of_stream);
  EXPECT_THAT(call_log, ElementsAre("record 7", "drain at end", "record -1"));
}

}  // namespace
}  // namespace sono::test
