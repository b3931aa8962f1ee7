cat > Makefile <<'MK'
.RECIPEPREFIX = >
all:
> flock deps.lock $(MAKE) vendor
vendor:
> flock deps.lock touch vendor.stamp
MK
echo "building"
make all
echo "built"
# NAMES: deps.lock
