// The device under test, and what the suite has made on it. The suite names each object by its index.
#pragma once

#include <infiniband/verbs.h>

#include <functional>
#include <span>
#include <vector>

#include "request.hpp"

namespace metaroce::agent {

class Device {
 public:
  Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  // device.cpp
  Reply open(const Request& request);
  Reply find_gid(const Request& request);
  Reply clear(const Request& request);
  Reply alloc_pd(const Request& request);
  Reply reg_mr(const Request& request);
  Reply alloc_mw(const Request& request);
  Reply create_cq(const Request& request);
  Reply create_srq(const Request& request);
  Reply create_qp(const Request& request);
  Reply modify_qp(const Request& request);
  Reply query_qp(const Request& request);

  // work.cpp
  Reply store(const Request& request);
  Reply load(const Request& request);
  Reply post_send(const Request& request);
  Reply post_recv(const Request& request);
  Reply poll_cq(const Request& request);
  Reply poll_event(const Request& request);

 private:
  ibv_context* context() const;
  std::span<uint8_t> memory(const Request& request, size_t size) const;
  void destroy_objects();

  template <typename T>
  Reply keep(std::vector<T*>& list, T* object, int (*destroy)(T*));

  ibv_context* context_ = nullptr;
  std::vector<ibv_pd*> pds_;
  std::vector<ibv_mr*> mrs_;
  std::vector<ibv_mw*> mws_;
  std::vector<ibv_cq*> cqs_;
  std::vector<ibv_srq*> srqs_;
  std::vector<ibv_qp*> qps_;
  std::vector<std::function<void()>> undo_;
};

}  // namespace metaroce::agent
