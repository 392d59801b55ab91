# Runs the jobs of plan.toml, and serves their pages on port 9797. Build the image first, as the Dockerfile says.
# Copy this folder, put your own folders on the left of each volume, write the two secret files, and then:
#
#   docker compose up --detach
#   docker compose exec arius-run /arius-run key export /config/plan.toml
services:
  arius-run:
    image: arius-run
    pull_policy: never
    # Snapshots record the host name, and a job refuses to go on under another one.
    hostname: nas
    restart: unless-stopped
    # A run that is asked to stop first commits what it has stored.
    stop_grace_period: 2m
    read_only: true
    environment:
      TZ: Europe/Brussels
    ports:
      - "9797:9797"
    volumes:
      - .:/config
      - state:/var/lib/arius-run
      # Drop ":ro" for pointers, remove-local, or restoring a file to its place.
      - /volume1/photo:/photos:ro
      - /volumeUSB1/usbshare:/backup
      - /volume1/restored:/restored

volumes:
  state:
