/* Runs a pipeline from one thread, with no callbacks and no main loop, as language bindings need. The caller
 * asks for the next step and answers it, until the end. */
#ifndef GSTSONO_RUN_H
#define GSTSONO_RUN_H

#include "gstsono.h"

G_BEGIN_DECLS

typedef struct GstSonoRun GstSonoRun;

typedef enum {
  GST_SONO_WAITING, /* nothing happened in time */
  GST_SONO_INPUT,   /* answer with the next input, or with none at the end */
  GST_SONO_CALL,    /* a sample reached a sonocall; answer with what goes on, or with none to drop it */
  GST_SONO_RESULT,  /* a sample reached the open end */
  GST_SONO_WARNING,
  GST_SONO_ERROR, /* the last step, as is the next */
  GST_SONO_END
} GstSonoStepType;

/* Valid until the next step. The fields from `sample` on are those of a call or a result. */
typedef struct {
  GstSonoStepType type;
  const char* element;
  /* A message; or the sample's description, "{}" for other media, NULL if it is as this element's last */
  const char* text;
  GstSample* sample;     /* as from gst_sono_keep() */
  DLTensor layout;       /* its place, type and shape, with no data */
  gint64 time, sequence; /* nanoseconds; both are -1 when unknown */
  gboolean discontinuity;
} GstSonoStep;

typedef struct {
  DLManagedTensor* tensor; /* taken as by gst_sono_from_dlpack(), and let go before the element asks again */
  void* stream;
  const char* description; /* JSON; NULL in a call keeps that of its sample */
  gint64 time, sequence;   /* -1: those of the call's sample, or those that follow the last input */
  gboolean discontinuity;
} GstSonoAnswer;

/* Builds a description as gst-launch-1.0 takes it, in which `sonocall name=NAME` may stand for the caller. It
 * leaves one input open if `has_input`, and one output or none. */
GstSonoRun* gst_sono_run_new(const char* description, gboolean has_input, GError** error);

/* The first call starts the pipeline. The open ends are elements named open-input and open-output. A negative
 * timeout has no end. */
const GstSonoStep* gst_sono_run_next(GstSonoRun* run, int timeout_ms);

/* Answers the last step. NULL is the answer "none". */
gboolean gst_sono_run_answer(GstSonoRun* run, const GstSonoAnswer* answer, GError** error);

/* Stops the pipeline, after giving its sinks up to 10 s to complete their files. Unlike the others, this may
 * be called from another thread. */
void gst_sono_run_stop(GstSonoRun* run);

/* Stops it too. */
void gst_sono_run_free(GstSonoRun* run);

/* A PyCapsule destructor, for a "dltensor" that nobody took or a reference to a "GstSample". One written in
 * Python would swallow the exception that is on its way when it runs. */
void gst_sono_release_capsule(void* capsule);

G_END_DECLS

#endif
