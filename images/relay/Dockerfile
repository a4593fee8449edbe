# Builds the relay on the engine, for an architecture that the evalctl binary holds none for.
# The context has the relay's source under src/relay. It needs no network once the base image is there.
FROM rust:1.95-alpine AS build
COPY src /src
RUN rustc --edition=2024 --crate-name=relay -Copt-level=1 -Cpanic=abort -Cstrip=symbols \
      -Ctarget-feature=+crt-static /src/relay/main.rs -o /relay
# The classic builder keeps this stage, and `evalctl clean` finds it by the label.
LABEL evalctl.cache=stage

FROM scratch
COPY --from=build /relay /relay
