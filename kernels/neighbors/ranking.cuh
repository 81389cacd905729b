// Whether points are ranked by their inner product with the query, largest first, and not by distance.
#pragma once

#ifdef PRODUCTS
constexpr bool BY_PRODUCT = true;
#else
constexpr bool BY_PRODUCT = false;
#endif
