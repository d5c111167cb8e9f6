#include "core/io/readers/mat_samples.hpp"

#include <algorithm>
#include <ranges>

#include "core/io/readers/readers.hpp"

namespace sono {
namespace {

using VariableList = std::vector<MatVariable>;

// The position and length of the last variable or field name in a path.
std::pair<size_t, size_t> locate_leaf(const std::string& path) {
  const size_t begin = path.rfind('.') + 1;
  return {begin, std::min(path.size(), path.find('{', begin)) - begin};
}

// Returns the paths of the I/Q pair that `path` could belong to: I... and Q..., or ..._I and ..._Q.
std::optional<std::pair<std::string, std::string>> derive_part_paths(const std::string& path) {
  const auto [begin, length] = locate_leaf(path);
  const std::string leaf = path.substr(begin, length);
  const size_t index = leaf.ends_with("_I") || leaf.ends_with("_Q") ? begin + length - 1 : begin;
  if (length == 0 || (path[index] != 'I' && path[index] != 'Q')) return std::nullopt;
  std::pair paths{path, path};
  paths.first[index] = 'I';
  paths.second[index] = 'Q';
  return paths;
}

bool has_sample_name(const MatVariable& variable) {
  const std::string leaf = variable.name.substr(locate_leaf(variable.name).first);
  return leaf.starts_with("RF") || leaf.starts_with("IQ") || leaf.starts_with("IData");
}

bool is_top_level(const MatVariable& variable) {
  return variable.name.find_first_of(".{") == std::string::npos;
}

// Returns the numeric arrays with at least two non-singleton axes, omitting the Q array of each I/Q pair.
VariableList select_candidates(VariableList variables) {
  std::erase_if(variables, [](const MatVariable& variable) {
    return variable.type != MatVariable::numeric ||
           std::ranges::count_if(variable.shape, [](int64_t size) { return size > 1; }) < 2;
  });
  const auto is_candidate = [&](const MatVariable& variable) {
    const auto parts = derive_part_paths(variable.name);
    return !parts || parts->first == variable.name ||
           !std::ranges::contains(variables, parts->first, &MatVariable::name);
  };
  return {std::from_range, std::views::filter(variables, is_candidate)};
}

std::string choose_path(MatFile& file) {
  // list_arrays() decompresses cells and structs, so it is skipped if a variable has a sample name.
  VariableList candidates = select_candidates(file.get_variables());
  if (std::ranges::none_of(candidates, has_sample_name)) candidates = select_candidates(file.list_arrays());
  if (candidates.empty())
    fail(Fault::format, "none of the variables (", format_names(file.get_variables()),
         ") is or contains an array of samples; save the RF or IQ array in the file");
  for (const auto is_preferred : {has_sample_name, is_top_level})
    if (std::ranges::any_of(candidates, is_preferred)) std::erase_if(candidates, std::not_fn(is_preferred));
  if (candidates.size() > 1)
    fail(Fault::settings, "several sample arrays match; set variable to one of: ", format_names(candidates));
  return candidates[0].name;
}

// A `path` that names a cell array of one cell resolves to that cell.
std::string resolve_path(MatFile& file, const std::string& path) {
  const auto value = file.find_value(path);
  const MatVariable::Class type = value ? value->get_header().type : MatVariable::other;
  if (type == MatVariable::numeric) return path;
  if (type == MatVariable::cell && value->get_count() == 1) return path + "{1}";
  fail(Fault::settings, "the file has no array named ", path,
       "; set variable to one of: ", format_names(select_candidates(file.list_arrays())));
}

}  // namespace

std::string format_names(const VariableList& variables) {
  return format_list({std::from_range, std::views::transform(variables, &MatVariable::name)});
}

StoredArray open_mat_samples(MatFile& file, const std::string& path) {
  StoredArray array = file.open_array(path.empty() ? choose_path(file) : resolve_path(file, path));
  const auto parts = derive_part_paths(array.name);
  if (array.is_complex() || !parts) return array;
  const std::string& counterpart = array.name == parts->first ? parts->second : parts->first;
  if (!file.find_value(counterpart)) {
    if (parts->first.substr(locate_leaf(parts->first).first).starts_with("IData"))
      fail(Fault::format, array.name, " is one part of IQ, but ", counterpart,
           " is missing; save both in one file");
    return array;
  }
  StoredArray real = file.open_array(parts->first);
  const StoredArray imaginary = file.open_array(parts->second);
  if (real.is_complex() || imaginary.is_complex() || real.get_shape() != imaginary.get_shape())
    fail(Fault::format, parts->first, " and ", parts->second,
         " are read as the I and Q parts of one array, so they must be real and have the same size");
  real.imaginary = imaginary.real;
  real.scalar = std::max(real.scalar, imaginary.scalar);
  return real;
}

}  // namespace sono
