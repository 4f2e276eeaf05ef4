#include "engine/value.h"

xfetch_status xf_value_not_found(xfetch_value *value) {
    xfetch_record record = xf_value_pin(value);
    xf_record_drop(&record);
    xf_value_keep(value, NULL, NULL);
    value->data = NULL;
    value->size = 0;
    return XFETCH_NOT_FOUND;
}
