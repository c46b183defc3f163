from django.urls import include, path

urlpatterns = [
    path("ops/jobs/", include("stoker.contrib.django.urls")),
    path("look/", include("stoker.contrib.django.urls", namespace="look"), {"read_only": True}),
]
