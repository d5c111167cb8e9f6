// libsono-link for MATLAB and Octave. SonoLink.m is its interface, and has the build command.
//
//   [code, message, counts, handle] = sono_link_mex('open', uri)
//   [code, message, counts] = sono_link_mex('key', handle, key)
//   [code, message, counts] = sono_link_mex('describe', handle, json, timeout)
//   [code, message, counts] = sono_link_mex('push', handle, samples, sequence, nanoseconds, timeout)
//   [code, message, counts] = sono_link_mex('close', handle, timeout)
//   [code, message, counts] = sono_link_mex('abort', handle, reason, timeout); '' only disconnects
#include <mex.h>
#include <sono-link.h>
#include <string.h>

enum { kMaxLinkCount = 64 };

static SonoLink* links[kMaxLinkCount];  // indexed by handle, so that a stale handle cannot crash MATLAB

static void close_link(int handle) {
  sono_link_close(links[handle], 0);
  links[handle] = NULL;
}

static void close_all_links(void) {
  for (int i = 0; i < kMaxLinkCount; ++i) {
    sono_link_abort(links[i], NULL, 0);
    close_link(i);
  }
}

static void check_condition(int condition, const char* message) {
  if (!condition) mexErrMsgIdAndTxt("sono:link", "%s", message);
}

static double parse_number(const mxArray* array, double min, double max, const char* message) {
  check_condition(mxIsNumeric(array) && mxGetNumberOfElements(array) == 1, message);
  const double number = mxGetScalar(array);
  if (!(number >= min && number <= max)) mexErrMsgIdAndTxt("sono:link", "%s (got %g)", message, number);
  return number;
}

static int parse_timeout_ms(const mxArray* array) {
  return (int)(1000 * parse_number(array, 0, 2e6, "timeout must be 0 to 2e6 seconds"));
}

// MATLAB frees the string when mexFunction returns.
static const char* parse_string(const mxArray* array) {
  check_condition(mxIsChar(array), "expected a character vector; use single quotes");
  return mxArrayToString(array);
}

static int push_samples(SonoLink* link, const mxArray* inputs[]) {
  const mxArray* samples = inputs[0];
  check_condition((mxIsInt16(samples) || mxIsSingle(samples)) && !mxIsComplex(samples) && !mxIsEmpty(samples),
                  "samples must be real int16 or single");
  SonoLinkStamp stamp = SONO_LINK_STAMP_INIT;
  stamp.sequence = (int64_t)parse_number(inputs[1], -1, 4e18, "sequence must be -1 to 4e18");
  stamp.scanner_time = (int64_t)parse_number(inputs[2], -1, 4e18, "time must be 0 to 4e18 nanoseconds");
  return sono_link_push(link, mxGetData(samples), mxGetNumberOfElements(samples) * mxGetElementSize(samples),
                        &stamp, parse_timeout_ms(inputs[3]));
}

static mxArray* make_counts_struct(const SonoLink* link) {
  const SonoLinkCounts counts = sono_link_counts(link);
  const char* names[] = {"sent", "taken", "waiting", "lost"};
  const int64_t values[] = {counts.sent, counts.taken, counts.waiting, counts.lost};
  mxArray* result = mxCreateStructMatrix(1, 1, 4, names);
  for (int i = 0; i < 4; ++i) mxSetField(result, 0, names[i], mxCreateDoubleScalar((double)values[i]));
  return result;
}

void mexFunction(int output_count, mxArray* outputs[], int input_count, const mxArray* inputs[]) {
  check_condition(input_count >= 2, "invalid arguments; use SonoLink");
  mexAtExit(close_all_links);
  const char* command = parse_string(inputs[0]);
  int handle = 0, code = SONO_LINK_OK, should_close = 0;
  if (strcmp(command, "open") == 0) {
    while (handle < kMaxLinkCount && links[handle]) ++handle;
    check_condition(handle < kMaxLinkCount, "the maximum number of links is open; close one");
    code = sono_link_open(&links[handle], parse_string(inputs[1]), NULL, 0);
    should_close = code != SONO_LINK_OK;
  } else {
    handle = (int)parse_number(inputs[1], 0, kMaxLinkCount - 1, "the link is closed");
    check_condition(links[handle] != NULL, "the link is closed");
    if (strcmp(command, "describe") == 0 && input_count == 4) {
      code = sono_link_describe(links[handle], parse_string(inputs[2]), parse_timeout_ms(inputs[3]));
    } else if (strcmp(command, "push") == 0 && input_count == 6) {
      code = push_samples(links[handle], inputs + 2);
    } else if (strcmp(command, "key") == 0 && input_count == 3) {
      code = sono_link_set_key(links[handle], parse_string(inputs[2]));
    } else if (strcmp(command, "abort") == 0 && input_count == 4) {
      const char* reason = parse_string(inputs[2]);
      code = sono_link_abort(links[handle], *reason ? reason : NULL, parse_timeout_ms(inputs[3]));
      should_close = 1;
    } else {
      check_condition(strcmp(command, "close") == 0 && input_count == 3, "invalid arguments; use SonoLink");
      code = sono_link_end(links[handle], parse_timeout_ms(inputs[2]));
      should_close = 1;
    }
  }
  outputs[0] = mxCreateDoubleScalar(code);
  if (output_count > 1) outputs[1] = mxCreateString(code ? sono_link_message(links[handle]) : "");
  if (output_count > 2) outputs[2] = make_counts_struct(links[handle]);
  if (output_count > 3) outputs[3] = mxCreateDoubleScalar(handle);
  if (should_close) close_link(handle);
}
