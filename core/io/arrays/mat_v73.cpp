// In a v7.3 file a struct is a group. The fields of a struct array, and cells, are arrays of references,
// which are dereferenced on demand, because a scanner's workspace has hundreds of thousands.
#include <algorithm>
#include <map>

#include "core/io/arrays/hdf5_array.hpp"
#include "core/io/arrays/mat_file.hpp"

namespace sono {
namespace {

bool is_empty(const h5::Node& node) { return node.has_attribute("MATLAB_empty"); }

MatVariable::Class get_class(const h5::Node& node) {
  const std::string name = node.get_text_attribute("MATLAB_class");
  if (is_empty(node)) return MatVariable::other;
  // A group that h5py wrote has no class.
  if (node.is_group()) return name == "struct" || name.empty() ? MatVariable::structure : MatVariable::other;
  if (name == "cell") return MatVariable::cell;
  const bool is_numeric =
      name == "double" || name == "single" || name.starts_with("int") || name.starts_with("uint");
  return is_numeric ? MatVariable::numeric : MatVariable::other;
}

MatVariable read_header(const h5::Node& node, std::string name) {
  MatVariable header{std::move(name), get_class(node)};
  if (!node.is_group()) header.shape = node.get_shape();
  std::ranges::reverse(header.shape);
  return header;
}

class V73Value final : public MatValue {
 public:
  explicit V73Value(h5::Node node) : node_(std::move(node)), field_names_(node_.list_children()) {
    if (is_empty(node_)) {
      shape_ = {0};
    } else if (!node_.is_group()) {
      shape_ = node_.get_shape();
    } else if (!field_names_.empty()) {
      const h5::Node first_field = node_[field_names_[0]];
      is_struct_array_ = first_field.has_references() && !first_field.has_attribute("MATLAB_class");
      if (is_struct_array_) shape_ = {std::ssize(first_field.get_references())};
    }
  }

  int64_t get_count() const override {
    return static_cast<int64_t>(std::ranges::fold_left(shape_, uint64_t{1}, std::multiplies<uint64_t>{}));
  }
  int64_t get_row_count() const override { return shape_.empty() ? 1 : shape_.back(); }
  std::vector<double> get_numbers() const override {
    return node_.is_group() || node_.has_references() ? std::vector<double>{} : node_.get_numbers();
  }
  std::vector<std::string> get_field_names() const override { return field_names_; }

  std::shared_ptr<const MatValue> get_field(const std::string& name, int64_t entry) const override {
    return is_struct_array_ ? dereference(name, entry, "/" + name) : std::make_shared<V73Value>(node_[name]);
  }

  MatVariable get_header() const override { return read_header(node_, ""); }

  std::shared_ptr<const MatValue> get_cell(int64_t index) const override {
    if (get_class(node_) != MatVariable::cell) return nullptr;
    return dereference("", index, concat("{", index + 1, "}"));
  }

  std::optional<StoredArray> open_array(const std::string& name) const override {
    if (get_class(node_) != MatVariable::numeric) return std::nullopt;
    StoredArray array = h5::open_array(node_);
    array.name = name;
    array.is_column_major = true;
    return array;
  }

 private:
  // Follows reference `index` of `field`, or of this node if `field` is empty. `suffix` extends the path for
  // error messages.
  std::shared_ptr<V73Value> dereference(const std::string& field, int64_t index,
                                        const std::string& suffix) const {
    std::vector<uint64_t>& references = references_[field];
    if (references.empty()) references = node_[field].get_references();
    if (index < 0 || index >= std::ssize(references)) return nullptr;
    return std::make_shared<V73Value>(node_.dereference(references[index], node_.get_path() + suffix));
  }

  h5::Node node_;
  std::vector<std::string> field_names_;
  Shape shape_;
  bool is_struct_array_ = false;
  mutable std::map<std::string, std::vector<uint64_t>> references_;
};

class MatV73 final : public MatFile {
 public:
  explicit MatV73(const std::string& location) : root_(h5::Node::open(location)) {
    for (const std::string& name : root_.list_children())
      if (!name.starts_with('#')) variables_.push_back(read_header(root_[name], name));
  }

 private:
  std::shared_ptr<const MatValue> read(const MatVariable& variable) override {
    return std::make_shared<V73Value>(root_[variable.name]);
  }

  h5::Node root_;
};

}  // namespace

std::unique_ptr<MatFile> open_mat_v73(const std::string& location) {
  return std::make_unique<MatV73>(location);
}

}  // namespace sono
