EXTENSION = idempotency
EXTVERSION = $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" $(here)$(EXTENSION).control)

# The files that match a pattern, also when building in another folder with make -f.
here := $(dir $(firstword $(MAKEFILE_LIST)))
sources = $(sort $(patsubst $(here)%,%,$(wildcard $(here)$(1))))

MODULE_big = idempotency
OBJS = $(patsubst %.c,%.o,$(call sources,src/*.c) $(call sources,src/*/*.c))
MODULES = planner/idempotency_planner
DATA = $(call sources,sql/install/*.sql) $(call sources,sql/install/*.control)
SHLIB_LINK = -lcrypto
PGFILEDESC = "idempotency - idempotency keys that commit with the work they guard"

# Every test sets itself up, so any subset runs in any order.
REGRESS = $(patsubst sql/%.sql,%,$(call sources,sql/*.sql) $(call sources,sql/c/*.sql))
# This one needs the scripts of earlier releases, which ./run test takes from git's history.
REGRESS := $(filter-out c/oldextversions,$(REGRESS))
REGRESS_OPTS = --encoding=UTF8 --no-locale
ISOLATION = $(patsubst specs/%.spec,%,$(call sources,specs/*.spec) $(call sources,specs/c/*.spec))
ISOLATION_OPTS = --load-extension=idempotency
TAP_TESTS = 1
PROVE_TESTS = t/both/*.pl t/c/*.pl t/citus/*.pl

PG_CPPFLAGS = -I$(here)src

# The default from PostgreSQL 16 on. It keeps our names apart from other libraries'.
PG_CFLAGS = -fvisibility=hidden

# The JIT gains nothing by inlining these functions, and could not reach their hidden callees.
override with_llvm = no

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

PG_PROVE_FLAGS += -I $(srcdir)/t/lib

$(OBJS) $(MODULES).o: $(call sources,src/*.h) $(call sources,src/*/*.h) | objdir

objdir:
	@$(MKDIR_P) $(sort $(dir $(OBJS) $(MODULES)))

# The test drivers create no folders below their own.
installcheck: | resultdirs

resultdirs:
	@$(MKDIR_P) results/c output_iso/results/c

# The source archive, of the last commit.
dist:
	git -C $(here) archive --prefix=$(EXTENSION)-$(EXTVERSION)/ \
		--output='$(CURDIR)/$(EXTENSION)-$(EXTVERSION).tar.gz' HEAD

.PHONY: objdir resultdirs dist
