# The entries that change values, in every job. Each must name what confirmed it, and must have
# `attributes`, so that other products' files are ruled out without listing their arrays.

GOES GLM times of late 2018:
  attributes: {title: GLM L2 Lightning}
  quirks:
    # For some weeks these lacked _Unsigned. Earlier files have no offset, and are truly signed.
    - arrays: "*_time_offset*"
      when: {add_offset: '^-5\b'}
      attributes: {_Unsigned: "true"}
  confirmed_by: a real file of GOES-16, and glmtools (glmtools/io/glm.py)

MiRS scales:
  attributes: {alg_version: "", cdf_version: ""}
  has: [/Sfc_type, /ChiSqr]
  quirks:
    - {arrays: "*", divide_by: scale}
  confirmed_by: a real file of NOAA-18, whose surface pressure is then near 1000 mb

NSCAT empty cells:
  attributes: {Sensor_Name: ^NSCAT$, Data_Type: ^L2$}
  quirks:
    - {arrays: /WVC_Lat, fill: -9000}
  confirmed_by: a real file, in which these cells have no wind solution

TEMPO GPS times:
  attributes: {project: ^TEMPO$, processing_level: ^2$, processing_version: ^3$}
  quirks:
    - {arrays: /geolocation/time, when: {units: since 1980-01-06}, leap_seconds: true}
  confirmed_by: a real NO2 file, whose first time then equals its time_coverage_start

Aura TAI times:
  attributes: {HDFEOS/ADDITIONAL/FILE_ATTRIBUTES/TAI93At0zOfGranule: ""}
  quirks:
    - {arrays: Geolocation Fields/Time, leap_seconds: true}
  confirmed_by: a real MLS file, whose TAI93At0zOfGranule is 6 s past midnight without them
