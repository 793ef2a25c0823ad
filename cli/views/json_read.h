/* Reads the coordinator's JSON. What is missing reads as empty. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Loops over the array at object[key]. */
// NOLINTBEGIN(bugprone-macro-parentheses): `item` is declared here.
#define FOR_EACH_IN(item, object, key)                                                             \
    for (size_t item##_at = 0, item##_goes_on = 1; item##_goes_on; item##_goes_on = 0)             \
        for (const json_t *item; (item = json_array_get(json_object_get(object, key), item##_at)); \
             item##_at++)
// NOLINTEND(bugprone-macro-parentheses)

static inline bool has(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return value && !json_is_null(value);
}

static inline const char *text_at(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key)) ?: "";
}

static inline long long number_at(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

static inline double real_at(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

static inline int length_at(const json_t *object, const char *key) {
    return (int)json_array_size(json_object_get(object, key));
}

static inline bool is_true_at(const json_t *object, const char *key) {
    return json_is_true(json_object_get(object, key));
}
