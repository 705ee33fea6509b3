# shellcheck shell=bash disable=SC2154 # The script that sources this sets $tools and $scratch.
# Takes packages from any Debian suite without installing them, so no service starts and the
# machine's own apt setup stays as it is.

# shellcheck disable=SC2016 # apt expands the field itself.
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' 'Origin: Debian' | sort -u | head -1)

# download NAME SUITE ARCHITECTURE PACKAGE...: into $scratch/NAME/debs.
download() {
  local state=$scratch/$1 suite=$2 architecture=$3
  shift 3
  mkdir -p "$state"/{lists/partial,none,debs}
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >"$state/sources.list"
  local options=(-qq -o "Dir::Etc::SourceList=$state/sources.list" -o "Dir::Etc::SourceParts=$state/none"
    -o "Dir::State::Lists=$state/lists" -o Dir::State::Status=/dev/null -o "Dir::Cache=$state"
    -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture")
  apt-get "${options[@]}" update
  chown _apt "$state/debs"
  (cd "$state/debs" && apt-get "${options[@]}" download "$@")
}

# unpack NAME SUITE ARCHITECTURE PACKAGE...: into $tools/NAME.
unpack() {
  download "$@"
  for deb in "$scratch/$1"/debs/*.deb; do dpkg -x "$deb" "$tools/$1"; done
}
