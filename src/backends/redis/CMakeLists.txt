# Embeds each script behind the prelude, without its comments, and with the SHA-1 that names it.
set(definitions "")
set(table "")
foreach(name acquire renew commit set remove expire swap append forget plant discard inspect)
    set(parts prelude writing ${name})
    if(name MATCHES "discard|inspect")
        set(parts prelude ${name})
    endif()
    set(text "")
    foreach(part ${parts})
        set(file ${CMAKE_CURRENT_SOURCE_DIR}/scripts/${part}.lua)
        set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
        file(READ ${file} lines)
        string(APPEND text "\n${lines}")
    endforeach()
    string(REGEX REPLACE "\n *(--[^\n]*)?" "\n" text "${text}")
    string(SHA1 sha "${text}")
    string(HEX "${text}" bytes)
    string(REGEX REPLACE "(..)" "0x\\1," bytes ${bytes})
    string(TOUPPER XF_SCRIPT_${name} id)
    string(APPEND definitions "static const unsigned char lua_${name}[] = {${bytes}};\n")
    string(APPEND table "    [${id}] = {\"${sha}\", lua_${name}, sizeof lua_${name}},\n")
endforeach()
file(CONFIGURE OUTPUT scripts.c CONTENT "#include \"backends/redis/scripts.h\"
${definitions}const xf_script xf_scripts[] = {\n${table}};\n")

file(GLOB sources CONFIGURE_DEPENDS *.c)
xfetch_add_library(redis NET
    DESCRIPTION "The Redis and Valkey backend of xfetch"
    SOURCES ${sources} ${CMAKE_CURRENT_BINARY_DIR}/scripts.c
    REQUIRES hiredis)
