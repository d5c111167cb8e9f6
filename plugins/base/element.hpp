// Registers a GObject element type that is implemented by a C++ object.
#pragma once

#include <mutex>

#include "core/device/device.hpp"
#include "core/stages/stage.hpp"
#include "plugins/base/caps.hpp"
#include "plugins/base/error_policy.hpp"
#include "plugins/base/property.hpp"

namespace sono {

class ElementBase;

struct ElementInfo {
  const char* name;  // "sonodas"
  const char* title;
  const char* description;
  Kinds input, output;  // for the pad templates; empty if the pad does not exist
};

struct ElementType {
  ElementInfo info;
  const char* classification;  // "Filter/Ultrasound"
  GType parent;
  // One table per settings struct: those of the base class first, the element-specific table last.
  std::vector<PropertyTable> tables;
  std::function<void(gpointer klass)> init_class;  // sets the parent class's virtual functions
  std::function<std::unique_ptr<ElementBase>(GstElement*, const ElementType&)> create;
};

bool register_element(GstPlugin* plugin, ElementType type);

// Owned by its GstElement. mutex_ guards only the settings; no GStreamer function is called under it.
class ElementBase {
 public:
  ElementBase(GstElement* element, const ElementType& type);
  virtual ~ElementBase() = default;

  template <class T = ElementBase>
  static T& get_instance(gpointer element) {
    return static_cast<T&>(find_instance(element));
  }

  GstElement* get_element() const { return element_; }
  void set_property(size_t table_index, size_t row_index, const GValue* value);
  virtual void get_property(size_t table_index, size_t row_index, GValue* value);

 protected:
  // An atomic copy of the settings of all tables. `revision` increases with each property change.
  struct Snapshot {
    std::vector<std::any> values;
    uint64_t revision = 0;

    template <class S>
    const S& get() const {
      for (const std::any& value : values)
        if (const S* settings = std::any_cast<S>(&value)) return *settings;
      throw std::bad_any_cast();
    }
  };
  Snapshot take_snapshot();
  uint64_t get_revision() const { return revision_; }
  void check_ranges(const Snapshot& settings) const;
  // Returns the current settings, with the properties that are not live taken from `initial_settings`.
  Snapshot get_effective_settings(const Snapshot& initial_settings);
  bool has_equal_values(const Snapshot& left, const Snapshot& right) const;
  // After a rejected change, restores the live properties from `previous` and emits notify for them. Does
  // nothing if the settings have changed again since `rejected`.
  void restore_settings(const Snapshot& previous, const Snapshot& rejected);

  // Resolves the value of a `device` property. "auto" selects the first available of: `upstream_name` (a
  // device name, or empty), the device in the pipeline's context, the first usable GPU, and the CPU.
  Device& choose_device(const std::string& requested_name, const std::string& upstream_name);

  GstPad* add_pad(const char* name);  // `name` also selects the pad template
  void post_report(const std::string& name, const Report& fields);
  GstDebugCategory* get_category() const { return category_; }

 private:
  static ElementBase& find_instance(gpointer element);

  GstElement* element_;
  const ElementType& type_;
  GstDebugCategory* category_;
  std::mutex mutex_;
  std::vector<std::any> values_;
  std::atomic<uint64_t> revision_ = 0;
};

// The type of the GstContext that names a pipeline's device, in its string field "device".
constexpr const char* kDeviceContext = "gst.sono.device";

}  // namespace sono
