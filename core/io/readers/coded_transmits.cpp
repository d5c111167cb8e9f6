#include "core/io/readers/coded_transmits.hpp"

#include <Eigen/QR>
#include <algorithm>
#include <map>

#include "core/base/error.hpp"
#include "core/base/parallel.hpp"
#include "core/model/firing.hpp"

namespace sono {
namespace {

// Transmits that differ only in their apodization, and the linear map to the transmits that replace them.
struct TransmitGroup {
  std::vector<int64_t> inputs;
  Eigen::MatrixXf decoder;  // outputs x inputs
  std::vector<Transmit> outputs;
};

std::vector<TransmitGroup> group_transmits(const Acquisition& acquisition) {
  std::vector<Transmit> keys;
  std::vector<TransmitGroup> groups;
  for (int64_t i = 0; i < std::ssize(acquisition.transmits); ++i) {
    Transmit key = acquisition.transmits[i];
    key.apodization.clear();
    const size_t index = std::ranges::find(keys, key) - keys.begin();
    if (index == keys.size()) {
      keys.push_back(std::move(key));
      groups.emplace_back();
    }
    groups[index].inputs.push_back(i);
  }
  return groups;
}

bool has_negative_polarity(const Transmit& transmit) {
  return transmit.wave != Wave::none && std::ranges::fold_left(transmit.apodization, 0.0, std::plus{}) < 0;
}

// Opposite polarities of one wave are pulse inversion, whose sum is the intended image.
bool needs_decoding(const Acquisition& acquisition, const TransmitGroup& group) {
  const auto get_transmit = [&](int64_t index) -> const Transmit& { return acquisition.transmits[index]; };
  if (std::ranges::any_of(group.inputs, is_polarity_coded, get_transmit)) return true;
  return group.inputs.size() == 1 && has_negative_polarity(get_transmit(group.inputs[0])) &&
         !std::ranges::all_of(acquisition.transmits, has_negative_polarity);
}

// Factors the weights as codes x sub-apertures. Returns false if the codes are linearly dependent.
bool compute_decoder(const Acquisition& acquisition, TransmitGroup& group) {
  constexpr double kCodeResolution = 1e-5;
  const auto input_count = std::ssize(group.inputs);
  Transmit output = acquisition.transmits[group.inputs[0]];
  output.delays = get_firing_times(acquisition, output);
  output.wave = Wave::delays;
  output.time = 0;
  output.apodization.assign(acquisition.elements.size(), 0);

  std::map<std::vector<int64_t>, Eigen::Index> code_indices;
  Eigen::MatrixXd codes(input_count, input_count);
  for (size_t element = 0; element < acquisition.elements.size(); ++element) {
    Eigen::VectorXd code(input_count);
    for (int64_t i = 0; i < input_count; ++i) {
      const std::vector<double>& weights = acquisition.transmits[group.inputs[i]].apodization;
      code[i] = weights.empty() ? 1 : weights[element];
    }
    const double magnitude = code.cwiseAbs().maxCoeff();
    if (magnitude == 0) continue;
    code /= magnitude;
    std::vector<int64_t> key;
    for (const double weight : code) key.push_back(std::llround(weight / kCodeResolution));
    const auto [entry, is_new] = code_indices.emplace(std::move(key), std::ssize(group.outputs));
    if (entry->second >= input_count) return false;
    if (is_new) {
      codes.col(entry->second) = code;
      group.outputs.push_back(output);
    }
    group.outputs[entry->second].apodization[element] = magnitude;
  }
  Eigen::CompleteOrthogonalDecomposition<Eigen::MatrixXd> solver;
  solver.setThreshold(1e-3).compute(codes.leftCols(std::ssize(group.outputs)));
  if (solver.rank() < std::ssize(group.outputs)) return false;
  group.decoder = solver.pseudoInverse().cast<float>();
  return true;
}

class DecodedRecording final : public Recording {
 public:
  DecodedRecording(RecordingPtr source, std::vector<TransmitGroup> groups)
      : source_(std::move(source)), groups_(std::move(groups)) {
    info = source_->info;
    Stream& frame = info.frame;
    frame.type = is_complex(frame.type) ? DataType::complex64 : DataType::float32;
    frame.acquisition.transmits.clear();
    for (const TransmitGroup& group : groups_) frame.acquisition.transmits.append_range(group.outputs);
    std::ranges::find(frame.axes, "transmit", &Axis::name)->size = std::ssize(frame.acquisition.transmits);
    info.warnings.push_back(concat("its ", source_->info.frame.size("transmit"),
                                   " polarity-coded transmits are decoded to ", frame.size("transmit")));
  }

  Run find_run(int64_t frame) const override { return source_->find_run(frame); }

  void read(int64_t first_frame, int64_t frame_count, void* output) override {
    const Stream input = resize_frames(source_->info.frame, frame_count);
    coded_samples_.resize(input.bytes());
    source_->read(first_frame, frame_count, coded_samples_.data());
    if (input.type == DataType::int16 || input.type == DataType::complex_int16) {
      decode_samples<int16_t>(input, static_cast<float*>(output));
    } else {
      decode_samples<float>(input, static_cast<float*>(output));
    }
  }

 private:
  // Views the tensor as [outer][transmit][inner], and multiplies tiles of the inner axis by each decoder.
  template <class Value>
  void decode_samples(const Stream& input, float* output) const {
    using StridedMatrix = Eigen::Map<Eigen::MatrixXf, 0, Eigen::OuterStride<>>;
    constexpr int64_t kTileSize = 1024;
    const auto* values = reinterpret_cast<const Value*>(coded_samples_.data());
    const int64_t input_count = input.size("transmit");
    const int64_t output_count = info.frame.size("transmit");
    const int64_t inner_size = input.get_stride("transmit") * (is_complex(input.type) ? 2 : 1);
    const int64_t outer_size = input.values() / input.get_stride("transmit") / input_count;
    const int64_t tile_count = ceil_div(inner_size, kTileSize);
    parallel_for(outer_size * tile_count, 1, [&](int64_t begin, int64_t end) {
      Eigen::MatrixXf tile;
      for (int64_t index = begin; index < end; ++index) {
        const int64_t outer = index / tile_count;
        const int64_t offset = index % tile_count * kTileSize;
        const int64_t tile_size = std::min(kTileSize, inner_size - offset);
        float* destination = output + outer * output_count * inner_size + offset;
        for (const TransmitGroup& group : groups_) {
          tile.resize(tile_size, std::ssize(group.inputs));
          for (Eigen::Index i = 0; i < tile.cols(); ++i)
            std::copy_n(values + (outer * input_count + group.inputs[i]) * inner_size + offset, tile_size,
                        tile.col(i).data());
          StridedMatrix decoded(destination, tile_size, group.decoder.rows(),
                                Eigen::OuterStride<>(inner_size));
          decoded.noalias() = tile * group.decoder.transpose();
          destination += group.decoder.rows() * inner_size;
        }
      }
    });
  }

  RecordingPtr source_;
  std::vector<TransmitGroup> groups_;
  std::vector<char> coded_samples_;
};

}  // namespace

RecordingPtr decode_coded_transmits(RecordingPtr recording) {
  const Stream& frame = recording->info.frame;
  const Acquisition& acquisition = frame.acquisition;
  const auto has_negative_weight = [](const Transmit& transmit) {
    return std::ranges::any_of(transmit.apodization, [](double weight) { return weight < 0; });
  };
  if (frame.kind != Kind::channel || !frame.has_axis("transmit") ||
      std::ranges::none_of(acquisition.transmits, has_negative_weight))
    return recording;
  std::vector<TransmitGroup> groups = group_transmits(acquisition);
  bool is_coded = false;
  for (TransmitGroup& group : groups) {
    if (!needs_decoding(acquisition, group)) {
      group.decoder.setIdentity(std::ssize(group.inputs), std::ssize(group.inputs));
      for (const int64_t input : group.inputs) group.outputs.push_back(acquisition.transmits[input]);
    } else if (compute_decoder(acquisition, group)) {
      is_coded = true;
    } else {
      recording->info.warnings.push_back(
          concat("transmit ", group.inputs[0], " belongs to a polarity code of ", group.inputs.size(),
                 " transmits with equal delays that is not invertible, so it cannot be beamformed"));
      return recording;
    }
  }
  if (!is_coded) return recording;
  return std::make_unique<DecodedRecording>(std::move(recording), std::move(groups));
}

}  // namespace sono
