/* gst-sono's C API: samples of ultrasound pipelines as DLPack tensors, and back. docs/embedding.md is the
 * manual. Call gst_init() first. Any thread may call these; one that fails gives NULL and sets `error`.
 *
 * A `stream` is a cudaStream_t on the tensor's GPU, in its primary context, and is ignored for host memory.
 * As in CUDA and the Python array API, 1 is the legacy default stream and 2 the calling thread's own. NULL is
 * the legacy one too. */
#ifndef GSTSONO_H
#define GSTSONO_H

#include <dlpack/dlpack.h>
#include <gst/gst.h>

G_BEGIN_DECLS

/* In place of a stream: the caller sees to the order itself. */
#define GST_SONO_NO_STREAM ((void*)-1)

typedef enum {
  GST_SONO_IN_PLACE, /* where it is, with no copy: see dl_tensor.device */
  GST_SONO_ON_HOST   /* device memory is downloaded into a copy */
} GstSonoPlace;

/* Caps for a stream's description: the JSON of docs/sono-format.md. */
GstCaps* gst_sono_caps_from_json(const char* description, GError** error);

/* The description of application/x-ultrasound caps. Free it with g_free(). */
char* gst_sono_caps_to_json(const GstCaps* caps, GError** error);

/* A sample's tensor, row-major, valid until its deleter is called. Host memory is ready on return. Device
 * memory is ready for later work on `stream`, and is not reused before all work that was enqueued when the
 * deleter is called, on any stream.
 *
 * The tensor holds the sample's buffer, and must not be written unless the sample is from gst_sono_keep().
 * complex-int16 is int16 with a last axis of 2. RGBA video is uint8 with axes row, column, colour, and other
 * media are a row of bytes. */
DLManagedTensor* gst_sono_to_dlpack(GstSample* sample, GstSonoPlace place, void* stream, GError** error);

/* Takes a sample, even on failure, and gives one that may be written, and kept for any time without holding
 * up the pipeline. The memory is copied, where it is, only if something else still refers to it. */
GstSample* gst_sono_keep(GstSample* sample, GError** error);

/* A sample around a row-major tensor of the type and shape that `caps` give; its own caps add where the
 * memory is. Elements read it after the work that is on `stream` now, and never write it. Leave it unchanged
 * until its deleter is called, which any thread may do, once all reading is done or on failure.
 *
 * Nothing is copied, except device memory that is not aligned to 256 bytes. */
GstSample* gst_sono_from_dlpack(DLManagedTensor* tensor, const GstCaps* caps, void* stream, GError** error);

G_END_DECLS

#endif
