// The clutter stages on an ensemble of more than 2^31 values. Requires a GPU with 53 GiB of free memory.
#include "core/stages/ensemble/ensemble.hpp"
#include "core/stages/svd/svd.hpp"
#include "core/stages/wall/wall.hpp"
#include "tests/reference/svd.hpp"
#include "tests/stages/accuracy.hpp"

namespace sono::test {
namespace {

constexpr int64_t kFrameCount = 200,
                  kTailVoxelCount = 12;  // only the last kTailVoxelCount voxels are nonzero

// run_stage() returns the last kTailVoxelCount voxels of the last output.
class GpuLargeEnsemble : public testing::Test, private StageContext {
 protected:
  void SetUp() override {
    if (!has_gpu() || get_gpu().get_free_bytes() < 3 * stream_.bytes() + (size_t{4} << 30))
      GTEST_SKIP() << "no GPU with 53 GiB free";
    input_ = get_gpu().allocate(stream_.bytes());
    output_ = get_gpu().allocate(stream_.bytes());
    queue_ = get_gpu().make_queue();
    queue_->fill_zero(input_.data(), input_.bytes());
    queue_->upload(get_tail_pointer(input_), tail_tensor.bytes.data(), tail_tensor.bytes.size());
  }

  template <class StageType>
  std::vector<ComplexDouble> run_stage(const typename StageType::Settings& settings, int repeat_count = 1) {
    StageType stage(get_gpu(), stream_, settings);
    queue_->fill_zero(output_.data(), output_.bytes());
    for (int i = 0; i < repeat_count; ++i)
      stage.process(*queue_, std::array{StageInput{input_.data(), {}}}, *this);
    Tensor result = tail_tensor;
    queue_->download(result.bytes.data(), get_tail_pointer(output_), result.bytes.size());
    queue_->synchronize();
    return result.get_values();
  }

  const Tensor tail_tensor = make_random_tensor(
      make_beamformed_stream({.frame_rate = 1000}, make_cartesian_grid({0, 1, kTailVoxelCount}, {}, {}),
                             kFrameCount),
      1);

 private:
  static Device& get_gpu() { return get_device("cuda"); }
  char* get_tail_pointer(const Memory& memory) const {
    return memory.data<char>() + memory.bytes() - tail_tensor.bytes.size();
  }
  void emit(const BufferTiming& /*timing*/, const std::function<void(void*)>& fill) override {
    fill(output_.data());
  }
  void warn(const std::string& message) override { ADD_FAILURE() << message; }
  void report(const std::string& /*name*/, const Report& /*fields*/) override {}

  Stream stream_ = make_beamformed_stream(
      {.frame_rate = 1000}, make_cartesian_grid({0, 1, 256}, {0, 1, 256}, {0, 1, 165}), kFrameCount);
  Memory input_, output_;
  std::unique_ptr<Queue> queue_;
};

TEST_F(GpuLargeEnsemble, FiltersAndRegroupsLastVoxels) {
  EXPECT_LT(compute_relative_error(run_stage<Wall>({}),
                                   run_single_buffer("sonowallfilter device=cpu", tail_tensor).get_values()),
            1e-5);
  EXPECT_LT(compute_relative_error(
                run_stage<Wall>({WallMode::butterworth}),
                run_single_buffer("sonowallfilter device=cpu mode=butterworth", tail_tensor).get_values()),
            1e-5);
  EXPECT_TRUE(
      run_stage<Ensemble>({.hop = 150}, 2) ==
      run_chain("sonoensemble device=cpu hop=150", {tail_tensor, tail_tensor}).outputs.at(1).get_values());
  const auto expected = ReferenceSvd(tail_tensor.get_values(), kFrameCount).apply_filter(3);
  for (const int block_count : {1, 8})
    EXPECT_LT(
        compute_relative_error(run_stage<Svd>({{.tissue_rank = 3}, {.blocks_z = block_count}}), expected),
        1e-3)
        << block_count;
}

}  // namespace
}  // namespace sono::test
