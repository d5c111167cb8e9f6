#include "core/io/writers/hdf5_driver.hpp"

#include <hdf5.h>
#if __has_include(<H5FDdevelop.h>)
#include <H5FDdevelop.h>
#endif

#include <algorithm>

namespace sono {
namespace {

int64_t check_result(int64_t result) {
  return h5::check_result(result, "the HDF5 file driver cannot be configured", Fault::write);
}

// By default the cache grows to 32 MiB, and each flush scans all of it.
void limit_metadata_cache(hid_t access_list) {
  constexpr size_t kCacheBytes = 256 << 10;
  H5AC_cache_config_t config{.version = H5AC__CURR_CACHE_CONFIG_VERSION};
  check_result(H5Pget_mdc_config(access_list, &config));
  config.set_initial_size = true;
  config.initial_size = config.min_size = config.max_size = kCacheBytes;
  check_result(H5Pset_mdc_config(access_list, &config));
}

}  // namespace

struct Hdf5Driver::Callbacks {
  struct Info {
    Hdf5Driver* driver;
  };
  struct File : H5FD_t {
    Hdf5Driver* driver;
  };

  static Hdf5Driver& get_driver(const H5FD_t* file) { return *static_cast<const File*>(file)->driver; }

  static herr_t store_exception(const H5FD_t* file, const auto& operation) noexcept {
    try {
      operation();
    } catch (const std::exception&) {
      if (!get_driver(file).error_) get_driver(file).error_ = std::current_exception();
    }
    return 0;
  }

  static H5FD_class_t create_class() {
    H5FD_class_t vfd_class{.fl_map = H5FD_FLMAP_DICHOTOMY};
#ifdef H5FD_CLASS_VERSION
    vfd_class.version = H5FD_CLASS_VERSION;
    vfd_class.value = 511;  // 256 to 511 need no registration with The HDF Group
#endif
    vfd_class.name = "sono";
    vfd_class.maxaddr = INT64_MAX;
    vfd_class.fc_degree = H5F_CLOSE_WEAK;
    vfd_class.fapl_size = sizeof(Info);
    vfd_class.open = [](const char*, unsigned, hid_t access_list, haddr_t) -> H5FD_t* {
      const auto* info = static_cast<const Info*>(H5Pget_driver_info(access_list));
      return info ? new (std::nothrow) File{{}, info->driver} : nullptr;
    };
    vfd_class.close = [](H5FD_t* file) -> herr_t {
      delete static_cast<File*>(file);
      return 0;
    };
    vfd_class.get_eoa = [](const H5FD_t* file, H5FD_mem_t) -> haddr_t {
      return get_driver(file).allocated_size_;
    };
    vfd_class.set_eoa = [](H5FD_t* file, H5FD_mem_t, haddr_t address) -> herr_t {
      get_driver(file).allocated_size_ = static_cast<int64_t>(address);
      return 0;
    };
    vfd_class.get_eof = [](const H5FD_t* file, auto) -> haddr_t { return get_driver(file).file_.get_size(); };
    vfd_class.read = [](H5FD_t* file, H5FD_mem_t, hid_t, haddr_t address, size_t size, void* output) {
      return store_exception(file, [&] { get_driver(file).read(address, size, static_cast<char*>(output)); });
    };
    vfd_class.write = [](H5FD_t* file, H5FD_mem_t, hid_t, haddr_t address, size_t size, const void* data) {
      return store_exception(file, [&] { get_driver(file).write(address, view_bytes(data, size)); });
    };
    return vfd_class;
  }
};

h5::Handle Hdf5Driver::create_access_list() {
  static const H5FD_class_t vfd_class = Callbacks::create_class();
  static hid_t driver_id = H5I_INVALID_HID;
  if (H5Iget_type(driver_id) != H5I_VFL) driver_id = check_result(H5FDregister(&vfd_class));
  h5::Handle access_list(check_result(H5Pcreate(H5P_FILE_ACCESS)));
  const Callbacks::Info info{this};
  check_result(H5Pset_driver(access_list, driver_id, &info));
  limit_metadata_cache(access_list);
  return access_list;
}

void Hdf5Driver::check_error() const {
  if (error_) std::rethrow_exception(error_);
}

void Hdf5Driver::read(int64_t offset, int64_t byte_count, char* output) const {
  std::fill_n(output, byte_count, 0);
  file_.read_at(offset, output, std::clamp<int64_t>(file_.get_size() - offset, 0, byte_count));
  for (const auto& [patch_offset, bytes] : patches_) {
    const int64_t begin = std::max(offset, patch_offset);
    const int64_t end = std::min(offset + byte_count, patch_offset + std::ssize(bytes));
    if (begin < end) bytes.copy(output + (begin - offset), end - begin, begin - patch_offset);
  }
}

void Hdf5Driver::write(int64_t offset, std::string_view bytes) {
  if (error_) return;
  const int64_t patch_size = std::clamp<int64_t>(committed_size_ - offset, 0, std::ssize(bytes));
  if (patch_size > 0) patches_.emplace_back(offset, bytes.substr(0, patch_size));
  file_.write_at(offset + patch_size, bytes.substr(patch_size));
}

void Hdf5Driver::prepare_update(AtomicUpdate& update) {
  check_error();
  if (file_.get_size() < allocated_size_) file_.resize(allocated_size_);
  for (auto& [offset, bytes] : patches_) update.add(file_, offset, std::move(bytes));
  patches_.clear();
  committed_size_ = file_.get_size();
}

}  // namespace sono
