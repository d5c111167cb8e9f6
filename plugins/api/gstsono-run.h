/* Runs a pipeline from one thread, without callbacks or a main loop, for language bindings. The caller
 * requests the next step and answers it, until GST_SONO_END or GST_SONO_ERROR. */
#ifndef GSTSONO_RUN_H
#define GSTSONO_RUN_H

#include "gstsono.h"

G_BEGIN_DECLS

typedef struct GstSonoRun GstSonoRun;

typedef enum {
  GST_SONO_WAITING, /* the timeout expired */
  GST_SONO_INPUT,   /* answer with the next input, or with NULL to end the stream */
  GST_SONO_CALL,    /* a sample reached a sonocall; answer with its replacement, or NULL to drop it */
  GST_SONO_RESULT,  /* a sample reached the unlinked output */
  GST_SONO_WARNING,
  GST_SONO_ERROR, /* final, like GST_SONO_END */
  GST_SONO_END
} GstSonoStepType;

typedef enum {
  GST_SONO_OUTLIER = 1,        /* a motion burst, or only zeros or non-finite values */
  GST_SONO_RANK_CHANGED = 2,   /* the automatic rank differs from that of the previous buffer */
  GST_SONO_FOLLOWS_OUTLIER = 4 /* an earlier buffer without GST_SONO_OUTLIER was found to be one */
} GstSonoFlag;

/* Valid until the next gst_sono_run_next(). The fields from `sample` on are set only for GST_SONO_CALL and
 * GST_SONO_RESULT. */
typedef struct {
  GstSonoStepType type;
  const char* element;
  /* The message of a warning or error. For a sample, its JSON description: "{}" for other media, NULL if
   * unchanged since the previous sample of this element. */
  const char* text;
  GstSample* sample;     /* writable, as from gst_sono_keep() */
  DLTensor layout;       /* the sample's device, type and shape; `data` is NULL */
  gint64 time, sequence; /* nanoseconds; both are -1 when unknown */
  gboolean discontinuity;
  guint flags;         /* a mask of GstSonoFlag */
  gint64 scanner_time; /* nanoseconds on the scanner's clock; -1 when unknown */
} GstSonoStep;

typedef struct {
  DLManagedTensor* tensor; /* owned as in gst_sono_from_dlpack(); released before the next request */
  void* stream;
  const char* description; /* JSON; for GST_SONO_CALL, NULL keeps the sample's description */
  gint64 time, sequence;   /* -1: copied from the call's sample, or continued from the previous input */
  gboolean discontinuity;
} GstSonoAnswer;

/* Builds a pipeline from `description`, in gst-launch-1.0 syntax. Each `sonocall name=NAME` passes its
 * samples to the caller. The pipeline must have one unlinked input if `has_input`, and at most one
 * unlinked output. */
GstSonoRun* gst_sono_run_new(const char* description, gboolean has_input, GError** error);

/* Waits up to `timeout_ms` for the next step, or indefinitely if it is negative. The first call starts the
 * pipeline. Steps of the unlinked input and output have the element names open-input and open-output. */
const GstSonoStep* gst_sono_run_next(GstSonoRun* run, int timeout_ms);

/* Answers the current step. `answer` may be NULL: see GstSonoStepType. */
gboolean gst_sono_run_answer(GstSonoRun* run, const GstSonoAnswer* answer, GError** error);

/* Like gst_sono_run_answer(), and sets `flags`, a mask of GstSonoFlag, on the buffer. For GST_SONO_CALL,
 * the buffer also retains the flags of the step's sample. */
gboolean gst_sono_run_answer_full(GstSonoRun* run, const GstSonoAnswer* answer, guint flags, GError** error);

/* Records that the caller has failed with `reason`. When the stream ends, the sinks mark their outputs as
 * incomplete. */
void gst_sono_run_mark_failed(GstSonoRun* run, const char* reason);

/* Stops the pipeline, after waiting up to 10 s for its sinks to finalise their files. Unlike the other
 * functions, this may be called from another thread. */
void gst_sono_run_stop(GstSonoRun* run);

/* Stops the pipeline and frees `run`. */
void gst_sono_run_free(GstSonoRun* run);

/* A PyCapsule destructor for an unconsumed "dltensor" or "dltensor_versioned", or a "GstSample" reference.
 * A destructor written in Python would clear an exception that is propagating when it runs. */
void gst_sono_release_capsule(void* capsule);

G_END_DECLS

#endif
