/* What every unit test includes first: cmocka, behind the headers that it expects. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/base/clock.h"
#include "common/base/macros.h"

#define MS(n) (NS_PER_MS * (uint64_t)(n))
#define SEC(n) (NS_PER_SEC * (uint64_t)(n))
