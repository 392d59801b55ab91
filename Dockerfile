# An image that holds the static binary and nothing else. docs/platforms.md says how to run it.
#
#   .ci/release aarch64
#   docker build --build-arg ARCH=aarch64 --platform linux/arm64 --tag arius-run .
FROM scratch
ARG ARCH=x86_64
COPY target/dist/arius-run-${ARCH}-linux /arius-run
# The image has no /tmp. This is also root's default state folder.
ENV TMPDIR=/var/lib/arius-run
VOLUME /var/lib/arius-run
EXPOSE 9797
ENTRYPOINT ["/arius-run"]
CMD ["serve", "/config/plan.toml"]
