// MATLAB files: v6 and v7 (mat_v7.cpp), and v7.3, which is HDF5 (mat_v73.cpp).
#pragma once

#include <optional>

#include "core/base/error.hpp"
#include "core/io/arrays/stored_array.hpp"

namespace sono {

bool is_mat_file(std::string_view head);

struct MatVariable {
  enum Class { numeric, structure, cell, other };

  std::string name;
  Class type = other;
  Shape shape;  // column-major, as in MATLAB; may be empty for a struct

  int64_t size(size_t axis) const { return axis < shape.size() ? shape[axis] : 1; }
};

// A variable, or a cell or field within one. Its contents are decoded on demand.
class MatValue {
 public:
  virtual ~MatValue() = default;
  virtual int64_t get_count() const = 0;
  virtual int64_t get_row_count() const = 0;
  // Character codes for a char array; empty for a struct.
  virtual std::vector<double> get_numbers() const = 0;
  virtual std::vector<std::string> get_field_names() const = 0;
  virtual std::shared_ptr<const MatValue> get_field(const std::string& name, int64_t entry) const = 0;

  // The class and shape, with no name.
  virtual MatVariable get_header() const { return {}; }
  // `index` is a 0-based linear index. Returns null if this is not a cell array or `index` is out of range.
  virtual std::shared_ptr<const MatValue> get_cell(int64_t /*index*/) const { return nullptr; }
  // Returns nullopt unless this is a non-empty numeric array. `name` is used in error messages.
  virtual std::optional<StoredArray> open_array(const std::string& /*name*/) const { return std::nullopt; }
};

// One entry of a struct array. Field lookup is case-insensitive, and treats an empty field as missing.
class MatStruct {
 public:
  MatStruct(std::string name, std::shared_ptr<const MatValue> value, int64_t entry = 0)
      : name_(std::move(name)), value_(std::move(value)), entry_(entry) {}

  const std::string& get_name() const { return name_; }
  int64_t get_entry_count() const { return value_->get_count(); }
  // `number` is 1-based, as in MATLAB. Throws if it is out of range.
  MatStruct get_entry(double number) const;
  MatStruct get_entry(int64_t number) const { return get_entry(static_cast<double>(number)); }

  std::shared_ptr<const MatValue> find(std::string_view field) const;
  std::optional<MatStruct> find_child(const char* field) const;
  std::vector<double> get_numbers(const char* field) const;
  double get_number(const char* field) const;
  double get_number(const char* field, double default_value) const;
  std::string get_text(const char* field) const;

  template <class... Parts>
  [[noreturn]] void throw_invalid(const char* field, const Parts&... parts) const {
    fail(Fault::format, get_label(), ".", field, " ", parts...);
  }

 private:
  std::string get_label() const {
    return get_entry_count() > 1 ? concat(name_, "(", entry_ + 1, ")") : name_;
  }

  std::string name_;
  std::shared_ptr<const MatValue> value_;
  int64_t entry_;
};

// Variables are decoded on demand. Not thread-safe.
class MatFile {
 public:
  virtual ~MatFile() = default;

  const std::vector<MatVariable>& get_variables() const { return variables_; }
  const MatVariable* find(const std::string& name) const;
  std::optional<MatStruct> find_struct(const std::string& name);
  // Opens a numeric `variable`, or cell `cell_index` of a cell array. The result may outlive this object.
  virtual StoredArray open_variable(const MatVariable& variable, int64_t cell_index);

  // `path` is a MATLAB expression with linear indices, such as IQData{1} or scans(2).IQ. Returns null if it
  // does not exist.
  std::shared_ptr<const MatValue> find_value(std::string_view path);
  // Opens the numeric array at `path`. The result may outlive this object.
  StoredArray open_array(const std::string& path);
  // The numeric variables, and the numeric arrays within cells and structs, named by their paths. The search
  // is limited in depth and in size.
  std::vector<MatVariable> list_arrays();

 protected:
  virtual std::shared_ptr<const MatValue> read(const MatVariable& variable) = 0;

  std::vector<MatVariable> variables_;
};

std::unique_ptr<MatFile> open_mat_file(const std::string& location);
std::unique_ptr<MatFile> open_mat_v7(const std::string& location, bool is_big_endian);
std::unique_ptr<MatFile> open_mat_v73(const std::string& location);

}  // namespace sono
