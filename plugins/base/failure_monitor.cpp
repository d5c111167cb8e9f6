#include "plugins/base/failure_monitor.hpp"

#include <deque>
#include <mutex>

#include "plugins/base/graph.hpp"

namespace sono {
namespace {

struct FailureRecord {
  uint64_t serial;
  std::string text;
};
using FailureRecords = std::deque<FailureRecord>;  // oldest first; stored on the element that posted them

constexpr size_t kMaxRecordCount = 8;
constexpr const char* kRecordsKey = "sono-failure-records";

std::mutex records_mutex;
std::atomic<uint64_t> next_serial = 0;

FailureRecords* get_records(GstElement* element) {
  return static_cast<FailureRecords*>(g_object_get_data(G_OBJECT(element), kRecordsKey));
}

void record_failure(GstElement* element, const std::string& message) {
  const std::scoped_lock lock(records_mutex);
  if (!get_records(element))
    g_object_set_data_full(G_OBJECT(element), kRecordsKey, new FailureRecords, delete_object<FailureRecords>);
  FailureRecords& records = *get_records(element);
  records.push_back({next_serial++, concat(GST_OBJECT_NAME(element), ": ", message)});
  if (records.size() > kMaxRecordCount) records.pop_front();
}

void record_error_message(GstTracer* /*tracer*/, GstClockTime /*time*/, GstElement* element,
                          GstMessage* message) {
  if (GST_MESSAGE_TYPE(message) != GST_MESSAGE_ERROR || GST_MESSAGE_SRC(message) != GST_OBJECT(element))
    return;
  record_failure(element, parse_error(message)->message);
}

// A tracer hook sees every error. The bus does not: an application's sync handler or a bin may drop messages.
void install_error_hook() {
  const GType type =
      g_type_register_static_simple(GST_TYPE_TRACER, "GstSonoFailureTracer", sizeof(GstTracerClass), nullptr,
                                    sizeof(GstTracer), nullptr, GTypeFlags{});
  const GstPtr<GstTracer> tracer(GST_TRACER(gst_object_ref_sink(g_object_new(type, nullptr))));
  gst_tracing_register_hook(tracer.get(), "element-post-message-pre", G_CALLBACK(record_error_message));
}

bool isolates_errors(GstElement* element) { return get_factory_name(element) == "errorignore"; }

// Selects the earliest record with a serial of `first_serial` or more.
class FailureSearch {
 public:
  explicit FailureSearch(uint64_t first_serial) : first_serial_(first_serial) {}

  // Returns whether `element` has a record with a serial of `first_serial` or more.
  bool add_element(GstElement* element) {
    const std::scoped_lock lock(records_mutex);
    const FailureRecords* records = get_records(element);
    if (!records) return false;
    for (const FailureRecord& record : *records)
      if (record.serial >= first_serial_ && (!earliest_record_ || record.serial < earliest_record_->serial))
        earliest_record_ = record;
    return records->back().serial >= first_serial_;
  }

  // Adds the downstream elements whose flow errors can propagate to `element`.
  void add_downstream_elements(GstElement* element) {
    for (const auto& downstream : find_linked_elements(element, GST_PAD_SRC, isolates_errors))
      add_element(downstream.get());
  }

  std::optional<std::string> get_text() const {
    return earliest_record_ ? std::optional(earliest_record_->text) : std::nullopt;
  }

 private:
  uint64_t first_serial_;
  std::optional<FailureRecord> earliest_record_;
};

}  // namespace

void FailureMonitor::start() {
  static std::once_flag install_flag;
  std::call_once(install_flag, install_error_hook);
  first_serial_ = next_serial.load();
}

// A source or queue posts a flow error for a failure downstream, possibly in another branch. errorignore
// stops its whole subtree and posts nothing.
std::optional<std::string> FailureMonitor::find_upstream_failure() const {
  FailureSearch search(first_serial_);
  for (const auto& upstream : find_linked_elements(element_, GST_PAD_SINK))
    if (search.add_element(upstream.get()) || isolates_errors(upstream.get()))
      search.add_downstream_elements(upstream.get());
  return search.get_text();
}

std::optional<std::string> FailureMonitor::find_downstream_failure() const {
  FailureSearch search(first_serial_);
  search.add_downstream_elements(element_);
  return search.get_text();
}

void FailureMonitor::record_interruption(const std::string& cause) const { record_failure(element_, cause); }

void FailureMonitor::report_flow_error(GstFlowReturn flow) const {
  const std::string text = concat("an output buffer was not delivered: downstream returned flow result \"",
                                  gst_flow_get_name(flow), "\"");
  if (find_downstream_failure()) return record_failure(element_, text);
  gst_element_message_full(element_, GST_MESSAGE_ERROR, GST_STREAM_ERROR, GST_STREAM_ERROR_FAILED,
                           g_strdup(text.c_str()), nullptr, "gst-sono", G_OBJECT_TYPE_NAME(element_), 0);
}

}  // namespace sono
