// Locates arrays within the cells and structs of a MAT file of any version.
#include <algorithm>
#include <charconv>

#include "core/io/arrays/mat_file.hpp"

namespace sono {
namespace {

// Removes and returns the identifier at the start of `path`.
std::string consume_identifier(std::string_view& path) {
  std::string identifier(path.substr(0, path.find_first_of(".({")));
  path.remove_prefix(identifier.size());
  return identifier;
}

// Removes "{K}" or "(K)" from the start of `path` and returns K - 1, or -1 if the syntax is wrong.
int64_t consume_index(std::string_view& path) {
  const size_t end = path.find(path.front() == '{' ? '}' : ')');
  if (end == std::string_view::npos) return -1;
  uint32_t number = 0;
  const bool is_number = std::from_chars(path.data() + 1, path.data() + end, number).ptr == path.data() + end;
  path.remove_prefix(end + 1);
  return is_number ? int64_t{number} - 1 : -1;
}

// Applies the first subscript or field name of `path` to `value`, and removes it.
std::shared_ptr<const MatValue> select_child(const MatValue& value, std::string_view& path) {
  if (path.front() == '{') return value.get_cell(consume_index(path));
  // Without a subscript, a struct array of several entries is ambiguous.
  const int64_t default_entry = value.get_count() == 1 ? 0 : -1;
  const int64_t entry = path.front() == '(' ? consume_index(path) : default_entry;
  if (entry < 0 || entry >= value.get_count() || !path.starts_with('.')) return nullptr;
  path.remove_prefix(1);
  const std::string field = consume_identifier(path);
  return std::ranges::contains(value.get_field_names(), field) ? value.get_field(field, entry) : nullptr;
}

class ArrayCollector {
 public:
  std::vector<MatVariable> arrays;

  void search_variable(const MatValue& value, const std::string& name) {
    remaining_visits_ = kMaxVisits;
    search_children(value, name, kMaxDepth);
  }

 private:
  static constexpr int kMaxDepth = 4;
  static constexpr int64_t kMaxVisits = 1024;  // per variable; scanner structs can have many more values

  void search_children(const MatValue& value, const std::string& path, int remaining_depth) {
    const bool is_cell = value.get_header().type == MatVariable::cell;
    const std::vector<std::string> fields = value.get_field_names();
    if (!is_cell && fields.empty()) return;
    for (int64_t i = 0; i < value.get_count() && remaining_visits_ > 0; ++i) {
      if (is_cell) visit_value(value.get_cell(i).get(), concat(path, "{", i + 1, "}"), remaining_depth);
      const std::string prefix = value.get_count() > 1 ? concat(path, "(", i + 1, ").") : path + ".";
      for (size_t k = 0; k < fields.size() && remaining_visits_ > 0; ++k)
        visit_value(value.get_field(fields[k], i).get(), prefix + fields[k], remaining_depth);
    }
  }

  void visit_value(const MatValue* value, const std::string& path, int remaining_depth) {
    --remaining_visits_;
    if (!value) return;
    if (const MatVariable header = value->get_header(); header.type == MatVariable::numeric) {
      arrays.push_back({path, header.type, header.shape});
    } else if (header.type != MatVariable::other && remaining_depth > 1) {
      search_children(*value, path, remaining_depth - 1);
    }
  }

  int64_t remaining_visits_ = 0;
};

StoredArray require_array(const std::shared_ptr<const MatValue>& value, const std::string& path) {
  if (auto array = value ? value->open_array(path) : std::nullopt) return std::move(*array);
  fail(Fault::format, path, " is empty or not numeric; save the samples in it");
}

}  // namespace

std::shared_ptr<const MatValue> MatFile::find_value(std::string_view path) {
  const MatVariable* variable = find(consume_identifier(path));
  std::shared_ptr<const MatValue> value = variable ? read(*variable) : nullptr;
  while (value && !path.empty()) value = select_child(*value, path);
  return value;
}

StoredArray MatFile::open_array(const std::string& path) { return require_array(find_value(path), path); }

StoredArray MatFile::open_variable(const MatVariable& variable, int64_t cell_index) {
  const std::shared_ptr<const MatValue> value = read(variable);
  if (variable.type != MatVariable::cell) return require_array(value, variable.name);
  return require_array(value->get_cell(cell_index), concat(variable.name, "{", cell_index + 1, "}"));
}

std::vector<MatVariable> MatFile::list_arrays() {
  ArrayCollector collector;
  for (const MatVariable& variable : variables_) {
    if (variable.type == MatVariable::numeric) {
      collector.arrays.push_back(variable);
    } else if (variable.type != MatVariable::other) {
      collector.search_variable(*read(variable), variable.name);
    }
  }
  return std::move(collector.arrays);
}

}  // namespace sono
