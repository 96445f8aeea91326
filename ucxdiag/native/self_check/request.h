/* What ../guard/self_check.c and the self-check's process tell each other. The process prints one
 * line, which is either PASSED_LINE or says which check failed and how. */
#pragma once

/* The parts of UCX's private code that are admitted one by one. ucxdiag/model/self_check.py has the
 * same numbers. */
enum ucx_interface { CACHE_INTERFACE, TRANSPORT_INTERFACE, DETECTION_INTERFACE, INTERFACE_COUNT };

/* The first variable has one of those numbers. The second has a path on each line: libucp, and then
 * the libraries that it is using. */
#define INTERFACE_VARIABLE "UCXDIAG_SELF_CHECK_INTERFACE"
#define LIBRARIES_VARIABLE "UCXDIAG_SELF_CHECK_LIBRARIES"
#define PASSED_LINE "passed"

enum { MAX_ANSWER = 240 };
