// A JSON file that is always valid and whose lists grow in amortised constant time and memory.
//
// New items overwrite the spaces that pad each list. The last list has no padding, and extends the file. When
// the other fields change or a list is full, a copy with twice the capacity replaces the file.
#pragma once

#include <functional>

#include "core/io/writers/atomic_update.hpp"

namespace sono {

class JsonListFile {
 public:
  // The text around one list's items. A list with no items is omitted together with that text.
  struct Delimiters {
    std::string opening, closing;
  };
  using FormatItem = std::function<std::string(int64_t index)>;

  JsonListFile(const OutputPath& path, std::vector<Delimiters> lists);

  // `text` is the object from its "{" to the end of the last field before the lists.
  void set_fields(std::string text);
  void append_item(size_t list_index, std::string_view item);
  // Inserts `item_count` items at the front of the list, visible before the next update is applied.
  void prepend_items(size_t list_index, int64_t item_count, FormatItem format_item);
  void clear_list(size_t list_index);
  size_t get_list_count() const { return lists_.size(); }

  // Adds the patches that make the appended items visible. After an error here or in the update, the file is
  // still valid but this object must not be used.
  void prepare_update(AtomicUpdate& update);
  // Replaces the file with a synced copy that has all items and no padding.
  void compact();

 private:
  struct List {
    Delimiters delimiters;
    int64_t offset = 0, size = 0, capacity = 0;  // of its items in the file, in bytes
    std::string pending_items;                   // appended items, each preceded by a comma
    int64_t prefix_count = 0;
    FormatItem format_prefix_item;

    bool is_used() const { return size > 0 || prefix_count > 0 || !pending_items.empty(); }
    std::string take_pending();
  };

  const List* find_last_list() const;
  bool needs_rewrite() const;
  void copy_items(List& list, OutputFile& output) const;
  void rewrite(bool is_compact);

  const OutputPath& path_;
  std::unique_ptr<OutputFile> file_;
  std::string fields_;
  std::vector<List> lists_;
  bool is_layout_stale_ = true;
};

}  // namespace sono
