#include "core/io/arrays/hdf5.hpp"

#include <hdf5.h>

#include "core/io/arrays/stored_array.hpp"

namespace sono::h5 {
namespace {

static_assert(std::is_same_v<hid_t, int64_t>);

Handle make_checked_handle(hid_t id, const std::string& path) {
  return Handle(check_result(id, path + " cannot be read; copy or save the file again"));
}

template <class T>
std::vector<T> read_all_values(const Node& node, hid_t type) {
  constexpr int64_t kMaxValueCount = 1 << 24;
  const double value_count = multiply_sizes(node.get_shape());
  if (value_count < 0 || value_count > kMaxValueCount)
    fail(Fault::format, node.get_path(), " declares ", value_count, " values, but a parameter is limited to ",
         kMaxValueCount, "; save the file again");
  std::vector<T> values(static_cast<size_t>(value_count));
  if (!values.empty())
    check_result(H5Dread(node.get_handle(), type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()),
                 node.get_path() + " is damaged or has the wrong type; copy or save the file again");
  return values;
}

}  // namespace

bool is_hdf5(std::string_view head) {
  constexpr std::string_view kSignature = "\x89HDF\r\n\x1a\n";
  constexpr size_t kUserBlockBytes = 512;
  return head.starts_with(kSignature) ||
         (head.size() > kUserBlockBytes && head.substr(kUserBlockBytes).starts_with(kSignature));
}

std::unique_lock<std::recursive_mutex> acquire_lock() {
  static std::recursive_mutex mutex;
  std::unique_lock guard(mutex);
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  return guard;
}

int64_t check_result(int64_t result, const std::string& message, Fault fault) {
  if (result >= 0) return result;
  std::string reason;
  const auto copy_innermost_error = [](unsigned depth, const H5E_error2_t* error, void* text) -> herr_t {
    if (depth == 0 && error->desc) *static_cast<std::string*>(text) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, copy_innermost_error, &reason);
  H5Eclear2(H5E_DEFAULT);
  std::erase(reason, '\n');
  fail(fault, message, reason.empty() ? "" : " (HDF5: " + reason + ")");
}

Handle::Handle(int64_t id)
    : id_(new int64_t(id), [](const int64_t* id_pointer) {
        const auto guard = acquire_lock();
        H5Idec_ref(*id_pointer);
        delete id_pointer;
      }) {}

Node Node::open(const std::string& location) {
  const auto guard = acquire_lock();
  const hid_t file_id = H5Fopen(location.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT);
  const Handle file(
      check_result(file_id, "the file is damaged, truncated or still being written; copy or save it again"));
  return {make_checked_handle(H5Oopen(file, "/", H5P_DEFAULT), "/"), ""};
}

bool Node::is_group() const {
  const auto guard = acquire_lock();
  return H5Iget_type(handle_) == H5I_GROUP;
}

std::vector<std::string> Node::list_children() const {
  const auto guard = acquire_lock();
  std::vector<std::string> names;
  const auto append_name = [](hid_t, const char* name, const H5L_info_t*, void* list) -> herr_t {
    static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  if (is_group())
    check_result(H5Literate(handle_, H5_INDEX_NAME, H5_ITER_INC, nullptr, append_name, &names),
                 path_ + "/ cannot be listed; copy or save the file again");
  return names;
}

std::optional<Node> Node::find(const std::string& path) const {
  const auto guard = acquire_lock();
  const size_t slash_index = path.find('/');
  const std::string name = path.substr(0, slash_index);
  if (name.empty()) return slash_index == std::string::npos ? *this : find(path.substr(1));
  if (!is_group() || H5Lexists(handle_, name.c_str(), H5P_DEFAULT) <= 0) return std::nullopt;
  const std::string full_path = path_ + "/" + name;
  const Node child(make_checked_handle(H5Oopen(handle_, name.c_str(), H5P_DEFAULT), full_path), full_path);
  return slash_index == std::string::npos ? child : child.find(path.substr(slash_index + 1));
}

Node Node::operator[](const std::string& path) const {
  if (auto child = find(path)) return std::move(*child);
  fail(Fault::format, path_, "/", path, " is missing; add it to the file");
}

std::vector<int64_t> Node::get_shape() const {
  const auto guard = acquire_lock();
  if (is_group()) fail(Fault::format, path_, " is a group; expected a numeric dataset");
  const Handle space = make_checked_handle(H5Dget_space(handle_), path_);
  if (H5Sget_simple_extent_type(space) == H5S_NULL) return {0};
  hsize_t axis_sizes[H5S_MAX_RANK] = {};
  return {axis_sizes, axis_sizes + std::max(0, H5Sget_simple_extent_dims(space, axis_sizes, nullptr))};
}

std::vector<double> Node::get_numbers() const {
  const auto guard = acquire_lock();
  return read_all_values<double>(*this, H5T_NATIVE_DOUBLE);
}

bool Node::has_references() const {
  const auto guard = acquire_lock();
  return !is_group() && H5Tget_class(make_checked_handle(H5Dget_type(handle_), path_)) == H5T_REFERENCE;
}

std::vector<uint64_t> Node::get_references() const {
  const auto guard = acquire_lock();
  return read_all_values<uint64_t>(*this, H5T_STD_REF_OBJ);
}

Node Node::dereference(uint64_t reference, const std::string& name) const {
  static_assert(sizeof reference == sizeof(hobj_ref_t));
  const auto guard = acquire_lock();
  return {make_checked_handle(H5Rdereference2(handle_, H5P_DEFAULT, H5R_OBJECT, &reference), name), name};
}

double Node::get_number() const {
  const std::vector<double> values = get_numbers();
  if (values.size() != 1) fail(Fault::format, path_, " has ", values.size(), " values; expected 1");
  return values[0];
}

double Node::get_number(const std::string& path, double default_value) const {
  const auto child = find(path);
  return child ? child->get_number() : default_value;
}

std::vector<double> Node::get_numbers(const std::string& path) const {
  const auto child = find(path);
  return child ? child->get_numbers() : std::vector<double>{};
}

bool Node::has_attribute(const char* name) const {
  const auto guard = acquire_lock();
  return H5Aexists(handle_, name) > 0;
}

std::string Node::get_text_attribute(const char* name) const {
  constexpr size_t kMaxLength = 1 << 16;
  const auto guard = acquire_lock();
  if (!has_attribute(name)) return {};
  const Handle attribute = make_checked_handle(H5Aopen(handle_, name, H5P_DEFAULT), path_);
  const Handle type = make_checked_handle(H5Aget_type(attribute), path_);
  const Handle space = make_checked_handle(H5Aget_space(attribute), path_);
  const bool is_one_string = H5Tget_class(type) == H5T_STRING && H5Sget_simple_extent_npoints(space) == 1;
  if (!is_one_string || H5Tget_size(type) > kMaxLength) return {};
  const std::string message = concat(path_, ": attribute ", name, " cannot be read; save the file again");
  if (H5Tis_variable_str(type) > 0) {
    char* text = nullptr;
    check_result(H5Aread(attribute, type, &text), message);
    const std::unique_ptr<char, herr_t (*)(void*)> owner(text, H5free_memory);
    return text ? text : "";
  }
  std::vector<char> text(H5Tget_size(type) + 1);
  check_result(H5Aread(attribute, type, text.data()), message);
  return text.data();
}

}  // namespace sono::h5
