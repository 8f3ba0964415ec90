#include "cpu/table.h"

namespace sbnp {

alignas(64) const float kSeriesFloat32[] = {
#include "series_float32.inc"
};

alignas(64) const double kSeriesFloat64[] = {
#include "series_float64.inc"
};

}  // namespace sbnp
