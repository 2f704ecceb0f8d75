// The builder resource library, which only has to exist.
int fake_builder_resource;
