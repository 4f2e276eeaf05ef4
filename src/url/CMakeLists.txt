set(backends "")
foreach(backend redis memcached)
    if(TARGET xfetch-${backend})
        list(APPEND backends ${backend})
    endif()
endforeach()

xfetch_add_library(url NET DESCRIPTION "Opens any backend of xfetch from a URL"
                   SOURCES url.c PARTS ${backends})
list(TRANSFORM backends TOUPPER)
list(TRANSFORM backends PREPEND XF_HAVE_)
target_compile_definitions(xf_url_objects PRIVATE ${backends})
