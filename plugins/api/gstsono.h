/* gst-sono's C API: converts between GStreamer samples and DLPack tensors. See docs/guides/embedding.md.
 * Call gst_init() first. All functions are thread-safe; on failure they return NULL and set `error`.
 *
 * `stream` is a cudaStream_t in the primary context of the tensor's GPU, and is ignored for host memory.
 * As in CUDA and the Python array API, NULL and 1 are the legacy default stream, and 2 is the per-thread
 * default stream. */
#ifndef GSTSONO_H
#define GSTSONO_H

#include <dlpack/dlpack.h>
#include <gst/gst.h>

G_BEGIN_DECLS

/* A value for `stream`: the caller is responsible for synchronisation. */
#define GST_SONO_NO_STREAM ((void*)-1)

typedef enum {
  GST_SONO_IN_PLACE, /* no copy; dl_tensor.device gives the location */
  GST_SONO_ON_HOST   /* device memory is downloaded into a copy */
} GstSonoPlace;

/* Returns the caps for `description`, the JSON defined in docs/reference/sono-format.md. */
GstCaps* gst_sono_caps_from_json(const char* description, GError** error);

/* Returns the JSON description of application/x-ultrasound `caps`. Free it with g_free(). */
char* gst_sono_caps_to_json(const GstCaps* caps, GError** error);

/* Returns the data of `sample` as a row-major tensor, valid until its deleter is called. Host memory is
 * ready on return. Device memory is ready for later work on `stream`, and is not reused until the work
 * that was enqueued on any stream before the call of the deleter is complete.
 *
 * The tensor holds a reference to the sample's buffer, and must not be written unless `sample` is from
 * gst_sono_keep(). complex-int16 is int16 with a last axis of size 2. RGBA video is uint8 with the axes
 * row, column, colour. Other media are a one-dimensional array of bytes. */
DLManagedTensor* gst_sono_to_dlpack(GstSample* sample, GstSonoPlace place, void* stream, GError** error);

/* Takes ownership of `sample`, also on failure. Returns a writable sample that can be retained
 * indefinitely without blocking the pipeline. The memory is copied, on the same device, only if it has
 * other references. */
GstSample* gst_sono_keep(GstSample* sample, GError** error);

/* Returns a sample that wraps `tensor`, which must be row-major with the type and shape of `caps`. The
 * sample's caps also state the memory location. Elements read the tensor after the work currently enqueued
 * on `stream`, and never write it. Do not modify it until its deleter is called, from any thread, after
 * all reads or on failure.
 *
 * No data is copied, except device memory that is not aligned to 256 bytes. */
GstSample* gst_sono_from_dlpack(DLManagedTensor* tensor, const GstCaps* caps, void* stream, GError** error);

/* Conversions to and from the tensors of DLPack 1.x, which older dlpack.h files do not declare. Each takes
 * ownership of `tensor`, also on failure, and copies no data. A major version other than 1 is an error.
 * `flags` are DLPACK_FLAG_BITMASK_ values: set READ_ONLY unless the sample is from gst_sono_keep(). */
struct DLManagedTensorVersioned;
DLManagedTensor* gst_sono_dlpack_from_versioned(struct DLManagedTensorVersioned* tensor, GError** error);
struct DLManagedTensorVersioned* gst_sono_dlpack_to_versioned(DLManagedTensor* tensor, guint64 flags,
                                                              GError** error);

G_END_DECLS

#endif
