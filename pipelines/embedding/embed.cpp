// Beamforms application data through appsrc and appsink. See docs/guides/embedding.md for how to build it.
#include <gst/app/app.h>
#include <gstsono.h>

#include <algorithm>
#include <complex>
#include <numbers>
#include <print>
#include <vector>

namespace {

constexpr const char* kDescription = R"({
  "kind": "channel", "type": "complex64", "axes": "frame,transmit,channel,sample", "dims": [1, 1, 64, 128],
  "acquisition": {"probe": {"type": "linear", "elements": 64, "pitch": 0.0003}, "transmits": {"angles": [0]},
                  "sampling_frequency": 5e6, "center_frequency": 5e6}})";

// Simulates the IQ echo of one point target at x = 2 mm and z = 10 mm.
std::vector<std::complex<float>> simulate_iq() {
  std::vector<std::complex<float>> iq;
  for (int channel = 0; channel < 64; ++channel) {
    const double delay_cycles = (0.01 + std::hypot((channel - 31.5) * 0.0003 - 0.002, 0.01)) / 1540 * 5e6;
    for (int sample = 0; sample < 128; ++sample)
      iq.emplace_back(std::polar(std::exp(-std::pow(sample - delay_cycles, 2) / 2),
                                 -2 * std::numbers::pi * delay_cycles));
  }
  return iq;
}

void check_error(const GError* error) {
  if (!error) return;
  std::println(stderr, "{}", error->message);
  std::exit(1);
}

}  // namespace

int main() {
  gst_init(nullptr, nullptr);
  GError* error = nullptr;
  GstElement* pipeline = gst_parse_launch(
      "appsrc name=in format=time ! sonodas x=-5:5:101 z=5:15:101 ! sonobmode ! appsink name=out", &error);
  check_error(error);
  GstElement* source = gst_bin_get_by_name(GST_BIN(pipeline), "in");
  GstElement* sink = gst_bin_get_by_name(GST_BIN(pipeline), "out");
  gst_element_set_state(pipeline, GST_STATE_PLAYING);

  // For samples on a GPU, the device is {kDLCUDA, 0}, and the stream is the one that writes them.
  std::vector iq = simulate_iq();
  int64_t shape[] = {1, 1, 64, 128};
  DLManagedTensor tensor{{iq.data(), {kDLCPU, 0}, 4, {kDLComplex, 64, 1}, shape}};
  GstCaps* caps = gst_sono_caps_from_json(kDescription, &error);
  check_error(error);
  GstSample* input = gst_sono_from_dlpack(&tensor, caps, nullptr, &error);
  check_error(error);
  gst_app_src_push_sample(GST_APP_SRC(source), input);
  gst_app_src_end_of_stream(GST_APP_SRC(source));

  GstSample* output = nullptr;
  GstBus* bus = gst_element_get_bus(pipeline);
  while (!(output = gst_app_sink_try_pull_sample(GST_APP_SINK(sink), 100 * GST_MSECOND))) {
    if (GstMessage* message = gst_bus_pop_filtered(bus, GST_MESSAGE_ERROR))
      gst_message_parse_error(message, &error, nullptr);
    check_error(error);
  }
  DLManagedTensor* image = gst_sono_to_dlpack(output, GST_SONO_ON_HOST, nullptr, &error);
  check_error(error);
  const auto* pixels = static_cast<const float*>(image->dl_tensor.data);
  const int64_t row_count = image->dl_tensor.shape[0], column_count = image->dl_tensor.shape[2];  // z, y, x
  const auto [row, column] =
      std::ldiv(std::max_element(pixels, pixels + row_count * column_count) - pixels, column_count);
  std::println("brightest at x = {:.1f} mm, z = {:.1f} mm", -5 + 0.1 * column, 5 + 0.1 * row);

  image->deleter(image);
  gst_element_set_state(pipeline, GST_STATE_NULL);
  gst_sample_unref(output);
  gst_sample_unref(input);
  gst_caps_unref(caps);
  gst_object_unref(bus);
  gst_object_unref(source);
  gst_object_unref(sink);
  gst_object_unref(pipeline);
}
