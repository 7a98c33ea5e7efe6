EXTENSION = idempotency
EXTVERSION = 0.1.0

MODULE_big = idempotency
OBJS = $(patsubst %.c,%.o,$(sort $(wildcard src/*.c)))
DATA = $(wildcard sql/idempotency--*.sql)
PGFILEDESC = "idempotency - idempotency keys that commit with the work they guard"

# Every test sets itself up, so any subset runs in any order.
REGRESS = $(sort $(basename $(notdir $(filter-out $(DATA),$(wildcard sql/*.sql)))))
REGRESS_OPTS = --encoding=UTF8 --no-locale
ISOLATION = $(sort $(basename $(notdir $(wildcard specs/*.spec))))
ISOLATION_OPTS = --load-extension=idempotency
TAP_TESTS = 1

# The default from PostgreSQL 16 on. It keeps our names apart from other libraries'.
PG_CFLAGS = -fvisibility=hidden

# The JIT gains nothing by inlining these functions, and could not reach their hidden callees.
override with_llvm = no

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

PG_PROVE_FLAGS += -I $(srcdir)/t/lib

$(OBJS): $(wildcard src/*.h)
