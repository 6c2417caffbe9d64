// Lets a struct list its fields once, so that one generic reader can fill any such struct.
#pragma once

// Defines `fields(visit)`, which calls `visit("first, second", first, second)`.
#define PARLOUR_FIELDS(...)               \
    void fields(auto visit) {             \
        visit(#__VA_ARGS__, __VA_ARGS__); \
    }
