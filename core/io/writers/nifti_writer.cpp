#include <nifti/nifti2_io.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "core/base/error.hpp"
#include "core/io/writers/frame_splitter.hpp"
#include "core/io/writers/gzip_member.hpp"
#include "core/io/writers/series_writer.hpp"

namespace sono {
namespace {

// Large enough for either header version, so that a file can be converted to NIfTI-2 in place.
constexpr size_t kHeaderBytes = sizeof(nifti_2_header) + 4;
constexpr int64_t kMaxNifti1AxisSize = 32767;
constexpr double kThickness = 1e-3;  // metres; the spacing of an axis that has one voxel

// Returns the transform from voxel indices to millimetres, both ordered lateral, depth, elevation.
nifti_dmat44 compute_affine(const Grid& grid) {
  const auto get_step = [](AxisRange axis) { return axis.get_step() != 0 ? axis.get_step() : kThickness; };
  const std::array columns{grid.x_axis * get_step(grid.x), grid.z_axis * get_step(grid.z),
                           grid.y_axis * get_step(grid.y), grid.get_position(0)};
  nifti_dmat44 affine{};
  for (int i = 0; i < 4; ++i) {
    affine.m[0][i] = columns[i].x * 1e3;
    affine.m[1][i] = columns[i].z * 1e3;
    affine.m[2][i] = columns[i].y * 1e3;
  }
  affine.m[3][3] = 1;
  return affine;
}

using NiftiImagePtr = std::unique_ptr<nifti_image, decltype(&nifti_image_free)>;

NiftiImagePtr make_image(const Stream& stream) {
  const int64_t dims[8] = {4, stream.size("x"), stream.size("z"), stream.size("y"), 1, 1, 1, 1};
  NiftiImagePtr image(nifti_make_new_nim(dims, is_complex(stream.type) ? DT_COMPLEX64 : DT_FLOAT32, 0),
                      nifti_image_free);
  if (!image) throw std::bad_alloc();
  nifti_image& nim = *image;
  nim.nu = nim.nv = nim.nw = 1;
  nim.sto_xyz = nim.qto_xyz = compute_affine(stream.grid.value());
  nifti_dmat44_to_quatern(nim.qto_xyz, &nim.quatern_b, &nim.quatern_c, &nim.quatern_d, &nim.qoffset_x,
                          &nim.qoffset_y, &nim.qoffset_z, &nim.dx, &nim.dy, &nim.dz, &nim.qfac);
  nim.qform_code = nim.sform_code = NIFTI_XFORM_SCANNER_ANAT;
  nim.xyz_units = NIFTI_UNITS_MM;
  nim.time_units = NIFTI_UNITS_SEC;
  nim.iname_offset = kHeaderBytes;
  concat("gst-sono ", to_string(stream.kind)).copy(nim.descrip, sizeof nim.descrip - 1);
  return image;
}

std::string encode_header(nifti_image& image) {
  std::string bytes(kHeaderBytes, '\0');
  if (std::max({image.nx, image.ny, image.nz, image.nt}) <= kMaxNifti1AxisSize) {
    nifti_1_header header{};
    image.nifti_type = NIFTI_FTYPE_NIFTI1_1;
    nifti_convert_nim2n1hdr(&image, &header);
    std::memcpy(bytes.data(), &header, sizeof header);
  } else {
    nifti_2_header header{};
    image.nifti_type = NIFTI_FTYPE_NIFTI2_1;
    nifti_convert_nim2n2hdr(&image, &header);
    std::memcpy(header.magic, "n+2\0\r\n\032\n", sizeof header.magic);  // the library sets only 4 bytes
    std::memcpy(bytes.data(), &header, sizeof header);
  }
  return bytes;
}

class NiftiArrayWriter final : public ArrayWriter {
 public:
  NiftiArrayWriter(OutputFile& file, const Stream& stream, bool use_gzip)
      : image_(make_image(stream)), file_(file) {
    if (use_gzip) {
      gzip_.emplace(file, kHeaderBytes);
    } else {
      file.resize(kHeaderBytes);
    }
  }

  void append(const Stream& stream, const void* data) override {
    const size_t volume_bytes = get_frame_value_count(stream) * get_element_size(stream.type);
    splitter_.split(stream, data, [&](const void* frame) {
      gzip_ ? gzip_->append(view_bytes(frame, volume_bytes)) : file_.append(view_bytes(frame, volume_bytes));
    });
  }

  void prepare_update(const FrameTimes& times, AtomicUpdate& update) override {
    image_->nt = times.get_frame_count();
    image_->ndim = 4;
    image_->dt = times.is_known() ? times.get_period() : 0;
    image_->toffset = times.get_first_onset();
    std::string header = encode_header(*image_);
    gzip_ ? gzip_->prepare_update(header, update) : update.add(file_, 0, std::move(header));
  }

 private:
  NiftiImagePtr image_;
  OutputFile& file_;
  std::optional<GzipMember> gzip_;
  FrameSplitter splitter_{{"y", "z", "x"}};
};

std::unique_ptr<Writer> create_writer(const Destination& destination, const Stream& stream, bool use_gzip) {
  return make_series_writer(destination, stream, SidecarStyle::bids, {}, [&](OutputFile& file) {
    return std::make_unique<NiftiArrayWriter>(file, stream, use_gzip);
  });
}

}  // namespace

void check_nifti_stream(const Stream& stream) {
  if (!stream.grid)
    fail(Fault::format,
         "NIfTI holds images, not channel data; put sonodas before the sink, or write .sono, .uff or .npy");
  if (stream.grid->shape != GridShape::cartesian)
    fail(Fault::format,
         "NIfTI needs a Cartesian grid; put sonoscanconvert before the sink, or write .sono, .uff or .npy");
  if (stream.axes[0].name != "z" && stream.axes[0].size > 1)
    fail(Fault::format, "NIfTI cannot store the ", stream.axes[0].name, " axis; write .sono, .uff or .npy");
}

std::unique_ptr<Writer> make_nifti_writer(const Destination& destination, const Stream& stream) {
  return create_writer(destination, stream, false);
}

std::unique_ptr<Writer> make_nifti_gzip_writer(const Destination& destination, const Stream& stream) {
  return create_writer(destination, stream, true);
}

}  // namespace sono
