#include <gst/gst.h>
#include <gtest/gtest.h>

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  gst_init(&argc, &argv);
  g_log_set_always_fatal(static_cast<GLogLevelFlags>(G_LOG_LEVEL_CRITICAL | G_LOG_LEVEL_WARNING));
  const int status = RUN_ALL_TESTS();
  if (g_getenv("GST_TRACERS")) gst_deinit();  // makes the leaks tracer report
  return status;
}
