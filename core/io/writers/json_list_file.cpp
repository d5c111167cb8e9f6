#include "core/io/writers/json_list_file.hpp"

#include <algorithm>
#include <ranges>

namespace sono {
namespace {

constexpr std::string_view kTail = "\n}\n";
constexpr int64_t kMinPadding = 4 << 10;
constexpr int64_t kChunkSize = 64 << 10;  // bounds the memory of a rewrite

void append_spaces(OutputFile& file, int64_t space_count) {
  const std::string spaces(std::min(space_count, kChunkSize), ' ');
  for (; space_count > 0; space_count -= kChunkSize)
    file.append(std::string_view(spaces).substr(0, space_count));
}

}  // namespace

std::string JsonListFile::List::take_pending() {
  std::string text = std::exchange(pending_items, {});
  if (size == 0 && !text.empty()) text.erase(0, 1);
  size += std::ssize(text);
  return text;
}

JsonListFile::JsonListFile(const OutputPath& path, std::vector<Delimiters> lists) : path_(path) {
  for (Delimiters& delimiters : lists) lists_.push_back({std::move(delimiters)});
}

void JsonListFile::set_fields(std::string text) {
  is_layout_stale_ = is_layout_stale_ || text != fields_;
  fields_ = std::move(text);
}

void JsonListFile::append_item(size_t list_index, std::string_view item) {
  List& list = lists_[list_index];
  is_layout_stale_ = is_layout_stale_ || !list.is_used();
  list.pending_items += ',';
  list.pending_items += item;
}

void JsonListFile::prepend_items(size_t list_index, int64_t item_count, FormatItem format_item) {
  lists_[list_index].prefix_count = item_count;
  lists_[list_index].format_prefix_item = std::move(format_item);
  is_layout_stale_ = true;
}

void JsonListFile::clear_list(size_t list_index) {
  List& list = lists_[list_index];
  if (!list.is_used()) return;
  list = {list.delimiters};
  is_layout_stale_ = true;
}

const JsonListFile::List* JsonListFile::find_last_list() const {
  const auto last_list = std::ranges::find_last_if(lists_, &List::is_used);
  return last_list.empty() ? nullptr : &last_list.front();
}

bool JsonListFile::needs_rewrite() const {
  const List* last_list = find_last_list();
  const auto is_full = [&](const List& list) {
    return &list != last_list && list.size + std::ssize(list.pending_items) > list.capacity;
  };
  return is_layout_stale_ || std::ranges::any_of(lists_, is_full);
}

void JsonListFile::prepare_update(AtomicUpdate& update) {
  if (needs_rewrite()) rewrite(false);
  const List* last_list = find_last_list();
  for (List& list : lists_) {
    if (list.pending_items.empty()) continue;
    const int64_t offset = list.offset + list.size;
    std::string text = list.take_pending();
    if (&list == last_list) {
      text.append(list.delimiters.closing).append(kTail);
      const int64_t missing_size = offset + std::ssize(text) - file_->get_size();
      if (missing_size > 0) append_spaces(*file_, missing_size + kMinPadding);
    }
    update.add(*file_, offset, std::move(text));
  }
}

void JsonListFile::compact() { rewrite(true); }

// Appends the prefix and the stored items of `list` to `output`, and updates list.offset and list.size.
void JsonListFile::copy_items(List& list, OutputFile& output) const {
  const int64_t new_offset = output.get_size();
  std::string chunk;
  for (int64_t index = 0; index < list.prefix_count; ++index) {
    chunk += list.format_prefix_item(index);
    if (index + 1 < list.prefix_count || list.size > 0) chunk += ',';
    if (std::ssize(chunk) >= kChunkSize) output.append(std::exchange(chunk, {}));
  }
  output.append(chunk);
  for (int64_t copied_size = 0; copied_size < list.size; copied_size += kChunkSize) {
    chunk.resize(std::min(kChunkSize, list.size - copied_size));
    file_->read_at(list.offset + copied_size, chunk.data(), chunk.size());
    output.append(chunk);
  }
  list.prefix_count = 0;
  list.offset = new_offset;
  list.size = output.get_size() - new_offset;
}

void JsonListFile::rewrite(bool is_compact) {
  auto output = std::make_unique<OutputFile>(path_);
  output->append(fields_);
  const List* last_list = find_last_list();
  for (List& list : lists_ | std::views::filter(&List::is_used)) {
    output->append(list.delimiters.opening);
    copy_items(list, *output);
    if (is_compact) output->append(list.take_pending());
    const bool is_padded = !is_compact && &list != last_list;
    list.capacity = is_padded ? 2 * (list.size + std::ssize(list.pending_items)) + kMinPadding : list.size;
    append_spaces(*output, list.capacity - list.size);
    output->append(list.delimiters.closing);
  }
  output->append(kTail);
  if (is_compact) output->sync();
  output->publish(file_ != nullptr);
  file_ = std::move(output);
  is_layout_stale_ = false;
}

}  // namespace sono
