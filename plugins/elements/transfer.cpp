// sonoupload and sonodownload: filters that move buffers between the host and a GPU, and have no stage.
#include "plugins/base/device_queue.hpp"
#include "plugins/base/filter_element.hpp"
#include "plugins/base/memory.hpp"
#include "plugins/elements/plugin.hpp"

namespace sono {
namespace {

class TransferFilter final : public Filter {
 public:
  TransferFilter(GstElement* element, const ElementType& type, bool is_download)
      : Filter(element, type), is_download_(is_download) {}

 private:
  Device& select_device() {
    const std::string upstream_name = get_device_name(input_caps_.get());
    if (!is_download_)
      return choose_device(get_filter_settings().device, upstream_name == "cpu" ? "" : upstream_name);
    Device* upstream_device = find_device(upstream_name);
    return upstream_device ? *upstream_device : get_cpu_device();
  }

  void configure(Stream input) override {
    check_ranges(initial_settings_);
    drain(DrainReason::reconfiguration);
    input_ = std::move(input);
    device_ = &select_device();
    if (!queue_ || &queue_->get_device() != device_) queue_.emplace(*device_);
    gst_pad_check_reconfigure(src_);
    negotiate();
  }

  void negotiate() { push_caps(output_.negotiate(input_, *device_, is_download_, get_pool_budget()), 0); }

  void process(GstBuffer* buffer) override {
    if (gst_pad_check_reconfigure(src_)) negotiate();
    run_unless_late(buffer, true, [&] { queue_->submit([&] { output_.push(transfer_buffer(buffer)); }); });
  }

  // Returns `buffer` itself if its memory is already where the output caps require it.
  GstPtr<GstBuffer> transfer_buffer(GstBuffer* buffer) {
    const auto tensor = get_tensor_buffer(buffer);
    const bool is_on_device = tensor && !tensor->is_on_host();
    const bool is_same_device = is_on_device && &tensor->get_device() == device_;
    if (output_.is_on_device() ? is_same_device : !is_on_device)
      return GstPtr<GstBuffer>(gst_buffer_ref(buffer));
    GstPtr<GstBuffer> output_buffer = output_.acquire();
    queue_->get_transfer().copy(buffer, *get_tensor_buffer(output_buffer.get()), queue_->get());
    gst_buffer_copy_into(output_buffer.get(), buffer, GST_BUFFER_COPY_METADATA, 0, -1);
    return output_buffer;
  }

  void drain(DrainReason /*reason*/) override {
    if (queue_) queue_->get().synchronize();
  }
  void stop() override { queue_.reset(); }

  bool is_download_;
  std::optional<DeviceQueue> queue_;
};

bool register_transfer(GstPlugin* plugin, ElementInfo info, bool is_download) {
  info.input = info.output = get_tensor_kinds();
  const auto create = [=](GstElement* element, const ElementType& type) {
    return std::make_unique<TransferFilter>(element, type, is_download);
  };
  return register_element(plugin, {std::move(info),
                                   "Filter/Ultrasound",
                                   GST_TYPE_ELEMENT,
                                   {make_filter_table(!is_download)},
                                   Filter::init_class,
                                   create});
}

const bool is_registered = add_element([](GstPlugin* plugin) {
  return register_transfer(plugin, {"sonoupload", "Upload", "Moves tensors to the GPU, if there is one"},
                           false) &&
         register_transfer(plugin, {"sonodownload", "Download", "Moves tensors to the host"}, true);
});

}  // namespace
}  // namespace sono
