# make && make install [PREFIX=/usr/local] [DESTDIR=]
#
# Installing builds nothing, so that it can run as another user.

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
PROFILE ?= release
CARGO ?= cargo
CARGO_TARGET_DIR ?= ../../target

# It never changes, since a program that was built against a release works with every later one.
SONAME := libudepot.so.1
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' ../../Cargo.toml)
BUILT := $(CARGO_TARGET_DIR)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))

.PHONY: all install header check-header

all:
	$(CARGO) rustc --locked --profile $(PROFILE) --target-dir "$(CARGO_TARGET_DIR)" -- \
		-C link-arg=-Wl,-soname,$(SONAME) -C link-arg=-Wl,-z,nodelete

install:
	@test -f "$(BUILT)/libudepot.so" || { echo "run make first" >&2; exit 1; }
	install -d "$(DESTDIR)$(LIBDIR)/pkgconfig" "$(DESTDIR)$(INCLUDEDIR)"
	install -m 644 include/udepot.h "$(DESTDIR)$(INCLUDEDIR)"
	install -m 644 "$(BUILT)/libudepot.a" "$(DESTDIR)$(LIBDIR)"
	install -m 755 "$(BUILT)/libudepot.so" "$(DESTDIR)$(LIBDIR)/$(SONAME)"
	ln -sf $(SONAME) "$(DESTDIR)$(LIBDIR)/libudepot.so"
	sed -e 's|@LIBDIR@|$(LIBDIR)|' -e 's|@INCLUDEDIR@|$(INCLUDEDIR)|' -e 's|@VERSION@|$(VERSION)|' \
		udepot.pc.in > "$(DESTDIR)$(LIBDIR)/pkgconfig/udepot.pc"

header:
	cbindgen --quiet --config cbindgen.toml --output include/udepot.h src/lib.rs

check-header:
	cbindgen --quiet --config cbindgen.toml src/lib.rs | diff -u include/udepot.h -
