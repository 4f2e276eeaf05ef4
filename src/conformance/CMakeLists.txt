file(GLOB sources CONFIGURE_DEPENDS *.c)
xfetch_add_library(conformance
    DESCRIPTION "Checks a backend of xfetch against its contract" SOURCES ${sources})
